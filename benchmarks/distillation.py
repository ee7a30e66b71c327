"""`video` with a teacher, beside lightly-train's distillation with the same student and teacher."""

import os
import time
from pathlib import Path

import timm
import torch
from PIL import Image

import aso_ray
from aso_ray.streams.video.dataset import find_dataset
from benchmarks.bench import Bench, isolated, print_row
from benchmarks.interfaces import api

STUDENT, TEACHER = "timm/resnet18.a1_in1k", "timm/vit_small_patch14_dinov2.lvd142m"
SIZE, EPOCHS = 64, (1, 3)
FRAMES = ["data.width=128", "data.height=96", "data.fps=null", "data.stride=32"]
PROBE = [f"augment.size={SIZE}", "evaluate.clip_frames=2", "evaluate.times=1"]


def to_the_same_accuracy(bench: Bench) -> None:
    """One round, since each takes minutes. Neither clock counts the probes."""
    settings = [f"data.path={bench.data / 'ucf101-9'}", *FRAMES, *PROBE]
    ours = [*settings, "loss.name=distil", "evaluate.keep_best=false"]

    def show(name: str, seconds: float, figures: dict[str, float], prefix: str = "") -> None:
        probe, knn = (figures[f"{prefix}{it}_accuracy"] for it in ("probe", "knn"))
        print_row("Distillation", name, f"{seconds:.0f} s", f"probe {probe:.1%}, kNN {knn:.1%}")

    for precision in "bf16", "float32":
        summary = api(bench, "video", [*ours, f"precision={precision}"])
        show(f"`video`, {precision}", summary["train_seconds"], summary)
    show("the start", 0, summary, "untrained_")
    for epochs in EPOCHS:
        folder = bench.new_folder()
        seconds = isolated(lightly_train_seconds, settings, epochs, folder)
        trained = [*settings, f"model.weights_path={folder / 'student.pt'}"]
        show(f"lightly-train, epochs: {epochs}", seconds, isolated(aso_ray.probe, STUDENT, trained))


def lightly_train_seconds(settings: list[str], epochs: int, folder: Path) -> float:
    """At its defaults but for the size. It takes images, so the same frames are first saved."""
    os.environ["LIGHTLY_TRAIN_EVENTS_DISABLED"] = "1"
    import lightly_train

    any_size = {"img_size": 70, "dynamic_img_size": True, "dynamic_img_pad": True}
    student, teacher = (
        timm.create_model(name.removeprefix("timm/"), pretrained=True, num_classes=0, **options)
        for name, options in [(STUDENT, {}), (TEACHER, any_size)]
    )
    began = time.perf_counter()
    (images := folder / "images").mkdir()
    clips = find_dataset(aso_ray.load_config("video", settings).task.data).stream
    frames = (frame for clip in clips for chunk in clip.chunks() for frame in chunk["pixels"])
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(images / f"{number}.jpg", quality=95)
    lightly_train.pretrain(
        out=folder / "out",
        data=images,
        model=student,
        method_args={"teacher": teacher},
        transform_args={"image_size": (SIZE, SIZE)},
        epochs=epochs,
    )
    torch.save(student.state_dict(), folder / "student.pt")
    return time.perf_counter() - began


PARTS = {"distil": to_the_same_accuracy}
