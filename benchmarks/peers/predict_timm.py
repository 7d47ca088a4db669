"""A plain timm script: a DataLoader with workers, and fp32. It prints each image's class index.

predict_timm.py TIMM_NAME WEIGHTS FILE_LIST; or, with a name that ends in .onnx for the list, write the model there.
"""

import os
import sys
from pathlib import Path

import timm
import torch
from PIL import Image
from safetensors.torch import load_file
from torchvision.transforms import functional


class Classifier(torch.nn.Module):
    def __init__(self, name, weights):
        super().__init__()
        self.backbone = timm.create_model(name, num_classes=0)
        self.backbone.load_state_dict({k.removeprefix("backbone."): w for k, w in weights.items() if "backbone" in k})
        self.weight, self.bias = weights["heads.0.classifier.weight"], weights["heads.0.classifier.bias"]
        self.mean, self.std = (torch.tensor(self.backbone.pretrained_cfg[k]).view(3, 1, 1) for k in ("mean", "std"))

    def forward(self, images):
        features = self.backbone((images / 255 - self.mean) / self.std)
        return torch.nn.functional.layer_norm(features, self.weight.shape[1:]) @ self.weight.T + self.bias


def load_batch(paths):
    images = (Image.open(path).convert("RGB").resize((224, 224), Image.BICUBIC) for path in paths)
    return torch.stack([functional.pil_to_tensor(image) for image in images])


if __name__ == "__main__":
    model, target = Classifier(sys.argv[1], load_file(sys.argv[2])).eval(), sys.argv[3]
    if target.endswith(".onnx"):
        example = torch.zeros(2, 3, 224, 224, dtype=torch.uint8)
        torch.onnx.export(model, (example,), target, input_names=["images"], dynamic_shapes=({0: "batch"},))
        sys.exit()
    paths = Path(target).read_text().splitlines()
    with torch.inference_mode():
        for batch in torch.utils.data.DataLoader(paths, 32, num_workers=os.cpu_count(), collate_fn=load_batch):
            print(*model(batch).argmax(1).tolist())
