"""The settings of a self-supervised run."""

from abc import abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt

from aso_ray.core.registry import Registry
from aso_ray.core.settings import Settings, UserPath
from aso_ray.streams.video.dataset import LARGEST_SIDE, VideoConfig
from aso_ray.workloads.base import WorkloadConfig

if TYPE_CHECKING:
    from torch import nn

    from aso_ray.workloads.ssl.objectives.base import Objective

PRESETS_MODEL = "timm/resnet18.a1_in1k"
Share = Annotated[float, Field(ge=0, le=1)]


class ModelConfig(Settings):
    name: str = "resnet18"
    """`timm/NAME` with its pretrained weights; or from scratch, `small_cnn` or a torchvision
    classification model."""
    weights_path: UserPath | None = None
    """A state dict of that model (`.pt`, `.pth` or `.safetensors`) to start the backbone from.
    Its BatchNorm statistics stay as they are."""
    head_hidden: PositiveInt | None = None
    """The projection head's hidden width. Unset: the backbone's."""
    head_output: PositiveInt = 128
    """The size of the projections that the loss compares."""


class ObjectiveConfig(Settings):
    """The section `loss`. A subclass has a `name` and its keys, and goes into OBJECTIVES."""

    @abstractmethod
    def build(self, backbone: "nn.Module", features: int, model: ModelConfig) -> "Objective": ...

    def taught_by(self) -> tuple[str, int | None] | None:
        """The timm model whose features it needs, and the side at which that sees a frame."""
        return None


OBJECTIVES: Registry[ObjectiveConfig] = Registry("aso_ray.workloads.ssl.objectives")


class AugmentConfig(Settings):
    size: int = Field(112, ge=8, le=LARGEST_SIDE)
    """The side of a view, in pixels."""
    min_area: float = Field(0.2, gt=0, le=1)
    """A crop covers at least this share of the frame."""
    flip: Share = 0.5
    """The chance of a mirror image."""
    jitter: Share = 0.8
    """The chance of colour jitter."""
    jitter_strength: Share = 0.4
    """Brightness, contrast and saturation move by up to this share; hue by a quarter of it."""
    grey: Share = 0.2
    """The chance of grey."""
    blur: Share = 0.0
    """The chance of a Gaussian blur, with σ from 0.1 to 2 pixels."""


class AdaptConfig(Settings):
    anchor: float = Field(0, ge=0)
    """The weight of a loss that holds a pretrained backbone to its own first features."""


class EvaluateConfig(Settings):
    times: NonNegativeInt = 10
    """Evaluate before training and at this many even marks. 0 never evaluates."""
    probe: Literal["logistic", "sgd"] = "logistic"
    """Regularised logistic regression on standardised features, or the paper's SGD probe."""
    probe_iterations: PositiveInt = 800
    """The steps of the `sgd` probe."""
    clip_frames: PositiveInt = 8
    """A labelled video's features are averaged over this many frames."""
    consecutive: bool = False
    """Take those frames from the middle of the video, instead of evenly spaced."""
    keep_best: bool = False
    """With labels, the result is the evaluated model that did best on the training labels."""


class SslConfig(WorkloadConfig):
    batch_size: int = Field(256, ge=2)
    """New frames taken in at each step, and the size of a batch."""
    data: VideoConfig
    model: ModelConfig = ModelConfig()
    loss: Annotated[ObjectiveConfig, OBJECTIVES] = Field({"name": "simclr"}, validate_default=True)
    augment: AugmentConfig = AugmentConfig()
    adapt: AdaptConfig = AdaptConfig()
    evaluate: EvaluateConfig = EvaluateConfig()
    compiled_layers: bool = True
    """On a CPU, convolve, normalise and make views with our kernels, and not with torch's."""

    def left_to(self, saved: Self) -> tuple[str, ...]:
        """A run that began without the recipe of the preset `video` goes on without it."""
        if not self.adapt.anchor or saved.adapt.anchor:
            return ()
        recipe = "adapt.", "augment.", "batch_size", "data.min_change", "data.neighbours"
        model = ("model.",) if self.model.name == PRESETS_MODEL else ()
        head = ("loss.head",) if type(self.loss) is type(saved.loss) else ()
        return *recipe, *model, *head, "evaluate.keep_best", "optim."

    def in_sweep(self, shared: Path) -> Self:
        data = self.data.model_copy(update={"cache": self.data.cache or shared})
        return self.model_copy(update={"data": data})
