"""MLPerf's RNN-T for speech, with its greedy decoding: spliced filter banks to characters."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from bench.applications.application import Application, Network, Results

FEATURES = 240  # of 80 filters, three frames of 10 ms at a time
LABELS = 29
BLANK = LABELS - 1
MOST_IN_A_FRAME = 30


class Encoder(nn.Module):  # type: ignore[misc]
    """Pairs of frames are stacked between its two LSTMs."""

    def __init__(self, width: int, early_layers: int, late_layers: int) -> None:
        super().__init__()
        self.early = nn.LSTM(FEATURES, width, early_layers)
        self.late = nn.LSTM(2 * width, width, late_layers)

    def forward(self, features: Tensor) -> Tensor:
        early = self.early(features)[0]
        return self.late(torch.cat([early[0::2], early[1::2]], 2))[0]


class Predictor(nn.Module):  # type: ignore[misc]
    """One step, from the latest label. The blank stands for the start."""

    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(LABELS, width, padding_idx=BLANK)
        self.lstm = nn.LSTM(width, width, layers)

    def forward(self, label: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, ...]:
        predicted, state = self.lstm(self.embedding(label)[None], (hidden, cell))
        return predicted[0], *state


class Joint(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.hidden, self.last = nn.Linear(inputs, width), nn.Linear(width, LABELS)

    def forward(self, frame: Tensor, predicted: Tensor) -> Tensor:
        return self.last(self.hidden(torch.cat([frame, predicted], 1)).relu())


def _transcribe(networks: Mapping[str, Network], features: Tensor, rest: Tensor) -> Results:
    """Gives the encoding, the last prediction and the labels."""
    encoded = networks["encoder"](features)
    labels = [torch.tensor([BLANK], device=features.device)]
    predicted, *state = networks["predictor"](labels[0], rest, rest.clone())
    for frame in encoded:
        for _ in range(MOST_IN_A_FRAME):
            label = networks["joint"](frame, predicted).argmax(1)
            if label == BLANK:
                break
            labels.append(label)
            predicted, *state = networks["predictor"](label, *state)
    return encoded, predicted, torch.cat(labels)[1:]


@torch.no_grad()  # type: ignore[untyped-decorator]
def _enliven(networks: nn.ModuleDict, features: Tensor, rest: Tensor) -> None:
    """Fresh LSTMs barely heed their inputs. And the blank should win more often than not."""
    for name, weight in networks.named_parameters():
        if "weight_ih" in name:
            nn.init.normal_(weight, std=3 * weight.size(1) ** -0.5)
    frames = networks.encoder(features[: 2 * LABELS])[:, 0]
    predicted = networks.predictor(torch.arange(LABELS), *[rest.repeat(1, LABELS, 1)] * 2)[0]
    spreads = [x.std(0).mean().expand(x.size(1)) for x in (frames, predicted)]
    networks.joint.hidden.weight /= torch.cat(spreads)
    logits = networks.joint(frames.repeat_interleave(LABELS, 0), predicted.repeat(len(frames), 1))
    bias = networks.joint.last.bias
    bias -= logits.mean(0)
    logits -= logits.mean(0)
    bias[BLANK] += (logits[:, :BLANK].amax(1) - logits[:, BLANK]).quantile(0.7)


def rnnt(small: bool) -> Application:
    encoding, prediction, joint = (32, 32, 32) if small else (1024, 320, 512)
    early, late, predicting = (1, 1, 1) if small else (2, 3, 2)
    networks = nn.ModuleDict()
    networks["encoder"] = Encoder(encoding, early, late)
    networks["predictor"] = Predictor(prediction, predicting)
    networks["joint"] = Joint(encoding + prediction, joint)
    inputs = torch.randn(40 if small else 250, 1, FEATURES), torch.zeros(predicting, 1, prediction)
    _enliven(networks, *inputs)
    size = f"{early + late + predicting} layers, {0.03 * len(inputs[0]):.1f} s of speech"
    return Application(size, dict(networks), inputs, _transcribe)
