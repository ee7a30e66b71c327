"""A backbone and its preprocessing as one ONNX graph."""

import logging
import os
import warnings

import numpy as np
import onnx
import onnxscript  # noqa: F401  torch's exporter needs it, and would only say so in the end
import torch

from aso_ray.api.video.backbone import Backbone
from aso_ray.api.video.preprocessing import Preprocessing
from aso_ray.core.errors import RunError
from aso_ray.workloads.ssl.models import build_backbone
from aso_ray.workloads.torch_state import seeded

INPUT = "pictures: uint8 RGB (pictures, height, width, 3), of any size"
OPSET = 18
# We round scaled pixels to whole levels and the graph does not, which moves features a little.
TOLERANCE = 0.1


def onnx_model(backbone: Backbone) -> bytes:
    """It is run by onnxruntime first, and refused unless it gives the features that torch does."""
    prepare = backbone.preprocessing
    with seeded(0):  # with torch's own layers
        network, _ = build_backbone(backbone.task.model.name, prepare.size)
    network.load_state_dict(backbone.network.state_dict())
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network.eval(),
            (torch.zeros(2, 3, prepare.size, prepare.size),),
            input_names=["views"],
            output_names=["features"],
            dynamic_shapes=({0: "count"},),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    exported = program.model_proto
    first = _preprocessing(prepare, exported.ir_version)
    whole = onnx.compose.merge_models(first, exported, [("prepared", "views")])
    _check(contents := whole.SerializeToString(), network, prepare)
    return contents


def _preprocessing(prepare: Preprocessing, ir_version: int) -> onnx.ModelProto:
    """`Preprocessing.square` and `normalised`, with the same rounding of the sides and the crop."""
    size, mode = prepare.size, prepare.interpolation.removeprefix("bi")
    mean, std = (", ".join(f"{255 * each:f}" for each in part) for part in prepare.colours)
    return onnx.parser.parse_model(f"""
        <ir_version: {ir_version}, opset_import: ["" : {OPSET}]>
        prepare (uint8[count, height, width, 3] pictures)
            => (float[count, 3, {size}, {size}] prepared)
        <int64[1] wanted = {{{prepare.shorter_side}}}, int64[1] size = {{{size}}},
         int64[2] across = {{2, 3}}, float half = {{0.5}},
         float black = {{0}}, float white = {{255}},
         float[3, 1, 1] levels = {{{mean}}}, float[3, 1, 1] spreads = {{{std}}}>
        {{
            sides = Shape <start = 1, end = 3> (pictures)
            shorter = ReduceMin(sides)
            stretched = Mul(sides, wanted)
            new_sides = Div(stretched, shorter)
            numbers = Cast <to = 1> (pictures)
            planes = Transpose <perm = [0, 3, 1, 2]> (numbers)
            scaled = Resize <mode = "{mode}", antialias = 1, cubic_coeff_a = -0.5,
                exclude_outside = 1, axes = [2, 3]> (planes, , , new_sides)
            spare = Sub(new_sides, size)
            spare_number = Cast <to = 1> (spare)
            margin = Mul(spare_number, half)
            rounded = Round(margin)
            starts = Cast <to = 7> (rounded)
            ends = Add(starts, size)
            square = Slice(scaled, starts, ends, across)
            clipped = Clip(square, black, white)
            centred = Sub(clipped, levels)
            prepared = Div(centred, spreads)
        }}
    """)


@torch.inference_mode()
def _check(contents: bytes, network: torch.nn.Module, prepare: Preprocessing) -> None:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it would report to its makers
    import onnxruntime

    blocks = np.random.default_rng(0).integers(256, size=(3, 9, 13, 3), dtype=np.uint8)
    pictures = blocks.repeat(23, axis=1).repeat(23, axis=2)
    session = onnxruntime.InferenceSession(contents, providers=["CPUExecutionProvider"])
    found = torch.from_numpy(session.run(None, {"pictures": pictures})[0])
    squares = torch.from_numpy(np.stack([prepare.square(each) for each in pictures]))
    expected = network(prepare.normalised(squares))
    if (found - expected).norm() > TOLERANCE * expected.norm():
        raise RunError("onnxruntime gives other features than torch. Export a .pt file instead")
