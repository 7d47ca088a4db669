"""A model as one torch module, for export."""

from torch import Tensor, nn

from hiertool.engine.device import choose
from hiertool.model.converted import EXACT
from hiertool.model.extractor import Extractor
from hiertool.model.model import Model
from hiertool.model.top import Top


class Whole(nn.Module):
    """From pixels to the probabilities and the familiarity, in fp32 on the CPU."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        device = choose(EXACT)
        self.extractor, self.top = Extractor(model.encoder.cut, device), Top(model.design, model.preprocessing, device)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return self.top(*self.extractor(images))[:2]
