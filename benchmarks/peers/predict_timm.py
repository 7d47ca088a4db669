"""A plain timm script: a DataLoader with workers, and fp32. It prints each image's class index."""

import os
import sys
from pathlib import Path

import timm
import torch
from PIL import Image
from safetensors.torch import load_file
from torchvision import transforms

NORMALIZE = transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
PREPARE = transforms.Compose(
    [transforms.Resize((224, 224), transforms.InterpolationMode.BICUBIC), transforms.ToTensor(), NORMALIZE]
)


def load_batch(paths):
    return torch.stack([PREPARE(Image.open(path).convert("RGB")) for path in paths])


if __name__ == "__main__":
    weights = load_file(sys.argv[1])
    model = timm.create_model("resnet18", num_classes=0).eval()
    model.load_state_dict({name.removeprefix("backbone."): w for name, w in weights.items() if "backbone" in name})
    paths = Path(sys.argv[2]).read_text().splitlines()
    with torch.inference_mode():
        for batch in torch.utils.data.DataLoader(paths, 32, num_workers=os.cpu_count(), collate_fn=load_batch):
            features = torch.nn.functional.layer_norm(model(batch), (512,))
            logits = features @ weights["heads.0.classifier.weight"].T + weights["heads.0.classifier.bias"]
            print(*logits.argmax(1).tolist())
