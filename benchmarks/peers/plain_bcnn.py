"""B-CNN B as it is usually written in PyTorch: a DataLoader and fp32."""

import sys
import time

import torch
from paper_recipe import BATCH_SIZE, BLOCK_TO_HEAD, WIDTHS, load, norm_momentum, report, settings_at
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def layer(weighted, norm, width):
    nn.init.xavier_uniform_(weighted.weight)
    nn.init.zeros_(weighted.bias)
    return nn.Sequential(
        weighted, nn.ReLU(inplace=True), norm(width, eps=1e-3, momentum=norm_momentum(len(train), epochs))
    )


class BCNN(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks, self.heads = nn.ModuleList(), nn.ModuleList()
        for block, (before, width) in enumerate(zip((3, *WIDTHS), WIDTHS)):
            convolutions = [layer(nn.Conv2d(c, width, 3, padding=1), nn.BatchNorm2d, width) for c in (before, width)]
            self.blocks.append(nn.Sequential(*convolutions, nn.MaxPool2d(2)))
            if block in BLOCK_TO_HEAD:
                hidden, classes = BLOCK_TO_HEAD[block]
                dense = [
                    layer(nn.Linear(n, hidden), nn.BatchNorm1d, hidden) for n in (width * (16 >> block) ** 2, hidden)
                ]
                self.heads.append(
                    nn.Sequential(
                        nn.Flatten(), dense[0], nn.Dropout(), dense[1], nn.Dropout(), nn.Linear(hidden, classes)
                    )
                )

    def forward(self, x):
        maps = [x := block(x) for block in self.blocks]
        return [head(features) for head, features in zip(self.heads, maps[1:])]


device, epochs = "cuda" if torch.cuda.is_available() else "cpu", int(sys.argv[2])
torch.backends.cudnn.benchmark = True
train, test = (
    TensorDataset(torch.tensor(x).permute(0, 3, 1, 2).contiguous(), torch.tensor(y)) for x, y in load(sys.argv[1])
)
loader = DataLoader(
    train,
    BATCH_SIZE,
    shuffle=True,
    **{"num_workers": 4, "persistent_workers": True, "pin_memory": True} if device == "cuda" else {},
)
model = BCNN().to(device)
optimiser, seconds = torch.optim.SGD(model.parameters(), momentum=0.9, nesterov=True), []
for epoch in range(epochs):
    start = time.perf_counter()
    model.train()
    for step, (x, y) in enumerate(loader):
        optimiser.param_groups[0]["lr"], weights = settings_at((epoch + step / len(loader)) / epochs)
        losses = map(nn.functional.cross_entropy, model(x.to(device)), y.to(device).T)
        loss = sum(weight * value for weight, value in zip(weights, losses))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    loss.item()
    seconds.append(time.perf_counter() - start)
    with torch.no_grad():
        right = sum(
            (model.eval()(x.to(device))[-1].argmax(1).cpu() == y[:, -1]).sum() for x, y in DataLoader(test, 512)
        )
report(len(train), seconds, right / len(test))
