"""Everything that decides the rendered data. docs/rendering.md describes each key."""

from typing import Annotated, Literal, TypeAlias

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt


def _rising(bounds: tuple[int, int]) -> tuple[int, int]:
    if bounds[0] > bounds[1]:
        raise ValueError("write the lower bound first")
    return bounds


LookName: TypeAlias = Literal["photo", "night", "cartoon", "watercolor", "sketch"]
_Range: TypeAlias = Annotated[tuple[PositiveInt, PositiveInt], AfterValidator(_rising)]
_Kelvin: TypeAlias = Annotated[int, Field(ge=1000, le=12000)]
_Crowd: TypeAlias = Annotated[int, Field(ge=1, le=100)]


class Settings(BaseModel):
    """The defaults are the original generator's, as used for the paper."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    objects: PositiveInt | None = None
    first: NonNegativeInt = 0
    exclude: tuple[str, ...] = ()
    categories: bool | None = None
    instances: PositiveInt = 25
    test_instances: PositiveInt = 15
    toy_seed: NonNegativeInt = 0

    seed: NonNegativeInt = 0
    size: Annotated[int, Field(ge=32, le=4096)] = 300
    samples: PositiveInt = 6
    noise: Annotated[int, Field(ge=0, le=255)] = 10
    image_format: Literal["png", "jpg"] = "png"

    exposures: PositiveInt = 1
    frames: PositiveInt = 100
    test_frames: NonNegativeInt = 100
    key_frames: Annotated[int, Field(ge=2)] = 3
    turn_frames: PositiveInt = 40
    poses: str | None = None

    lights: Literal["both", "points", "rods"] = "both"
    point_watts: _Range = (100, 800)
    rod_watts: _Range = (10, 150)
    kelvin: Annotated[tuple[_Kelvin, _Kelvin], AfterValidator(_rising)] = (4000, 6000)

    background: Literal["clutter", "blank"] = "clutter"
    backgrounds: PositiveInt = 8
    clutter: _Crowd = 25

    scenes: NonNegativeInt = 0
    test_scenes: NonNegativeInt | None = None
    scene_objects: Annotated[tuple[_Crowd, _Crowd], AfterValidator(_rising)] = (2, 6)
    looks: Annotated[tuple[LookName, ...], Field(min_length=1)] = ("photo",)
    class_sets: PositiveInt = 1
