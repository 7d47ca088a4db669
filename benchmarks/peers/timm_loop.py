"""Fine-tuning ResNet-18 on timm's own loader, with bf16, channels-last and workers. It stops at a target accuracy."""

import json
import os
import sys
import time
from pathlib import Path

import timm
import torch
from PIL import Image


class Files(torch.utils.data.Dataset):
    def __init__(self, paths, labels):
        self.paths, self.labels, self.transform = paths, labels, None

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.transform(Image.open(self.paths[index]).convert("RGB")), self.labels[index]


def main(split, epochs, target, pretrained=True, size=224, bf16=True):
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.backends.cudnn.benchmark = True
    common = {
        "input_size": (3, size, size),
        "batch_size": 64,
        "device": device,
        "use_prefetcher": device.type == "cuda",
    }
    common |= {"num_workers": max(1, min(14, os.cpu_count() - 2)), "interpolation": "bicubic"}
    train = timm.data.create_loader(
        Files(*split["train"]), is_training=True, scale=(0.5, 1.0), color_jitter=0, **common
    )
    test = timm.data.create_loader(Files(*split["test"]), crop_pct=0.95, **common)
    model = timm.create_model("resnet18", pretrained=pretrained, num_classes=max(split["train"][1]) + 1)
    model.to(device, memory_format=torch.channels_last)
    body = [parameter for name, parameter in model.named_parameters() if not name.startswith("fc.")]
    optimiser = torch.optim.AdamW([{"params": body}, {"params": model.fc.parameters()}], weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, [3e-3, 6e-3], epochs * len(train), pct_start=0.15)

    def forward(x):
        with torch.autocast(device.type, torch.bfloat16, bf16):
            return model(x.contiguous(memory_format=torch.channels_last)).float()

    seconds = []
    for _ in range(epochs):
        start = time.perf_counter()
        model.train()
        for x, y in train:
            loss = torch.nn.functional.cross_entropy(forward(x), y, label_smoothing=0.1)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
        loss.item()
        seconds.append(time.perf_counter() - start)
        model.eval()
        with torch.inference_mode():
            accuracy = sum((forward(x).argmax(1) == y).sum().item() for x, y in test) / len(split["test"][0])
        if accuracy >= target:
            break
    steady = seconds[1:] or seconds
    print(
        json.dumps(
            {"accuracy": accuracy, "images/s": 64 * len(train) * len(steady) / sum(steady), "epochs": len(seconds)}
        )
    )


if __name__ == "__main__":
    changes = json.loads(sys.argv[4]) if len(sys.argv) > 4 else {}
    main(json.loads(Path(sys.argv[1]).read_text()), int(sys.argv[2]), float(sys.argv[3]), **changes)
