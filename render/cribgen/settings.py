"""The settings of a render. docs/rendering.md says more about them."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt


def _check_ascending(bounds: tuple[int, int]) -> tuple[int, int]:
    if bounds[0] > bounds[1]:
        raise ValueError("write the lower bound first")
    return bounds


type LookName = Literal["photo", "night", "cartoon", "watercolor", "sketch"]
type _Range = Annotated[tuple[PositiveInt, PositiveInt], AfterValidator(_check_ascending)]
type _Kelvin = Annotated[int, Field(ge=1000, le=12000)]
type _ObjectCount = Annotated[int, Field(ge=1, le=100)]


class Settings(BaseModel):
    """Everything besides the models that decides the rendered data.

    The defaults are the original generator's, as used for the paper.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    objects: PositiveInt | None = Field(
        default=None,
        description=(
            "How many classes to take, in the order of their paths. By default all of them, or "
            "200 toys."
        ),
    )
    first: NonNegativeInt = Field(
        default=0,
        description=(
            "How many classes to skip. For example, `first=200` gives other toys, to choose "
            "settings on."
        ),
    )
    exclude: tuple[str, ...] = Field(
        default=(), description='Objects or categories to leave out, written as `"exclude=[a, b]"`.'
    )
    categories: bool | None = Field(
        default=None,
        description=(
            "Whether the classes are categories instead of single objects. By default the folder "
            "layout decides: they are categories in ShapeNet's layout."
        ),
    )
    instances: PositiveInt = Field(
        default=25,
        description=(
            "How many instances of each category to train on. A category with fewer models than "
            "`instances` plus `test_instances` is split in that proportion."
        ),
    )
    test_instances: PositiveInt = Field(
        default=15,
        description=(
            "How many instances of each category to hold out for testing. A category with fewer "
            "models than `instances` plus `test_instances` is split in that proportion."
        ),
    )
    toy_seed: NonNegativeInt = Field(
        default=0, description="The seed that decides the generated toys."
    )

    seed: NonNegativeInt = Field(
        default=0, description="The seed that decides poses, lights, backgrounds and noise."
    )
    size: Annotated[int, Field(ge=32, le=4096)] = Field(
        default=300, description="The width and height of each image, in pixels."
    )
    samples: PositiveInt = Field(
        default=6,
        description=(
            "How many samples Cycles takes for each pixel, before denoising. Backgrounds take a "
            "quarter as many."
        ),
    )
    noise: Annotated[int, Field(ge=0, le=255)] = Field(
        default=10,
        description="Each frame is blended with random pixels at this weight, out of 255.",
    )
    image_format: Literal["png", "jpg"] = Field(
        default="png", description="The file format of the images: `png` or `jpg`."
    )

    exposures: PositiveInt = Field(
        default=1, description="How many clips to render of each object."
    )
    frames: PositiveInt = Field(default=100, description="How many frames each clip has.")
    test_frames: NonNegativeInt = Field(
        default=100, description="How many test views to render of each object."
    )
    key_frames: Annotated[int, Field(ge=2)] = Field(
        default=3,
        description=(
            "How many random poses a clip passes through, counting those of its first and last "
            "frames."
        ),
    )
    turn_frames: PositiveInt = Field(
        default=40,
        description=(
            "A key frame that is fewer than this many frames after the previous one gets only "
            "part of the way to its pose. Lower it when you lower `frames`."
        ),
    )
    poses: str | None = Field(
        default=None, description="A JSON file of key poses to use in place of random ones."
    )

    lights: Literal["both", "points", "rods"] = Field(
        default="both",
        description=(
            "The light rig: `points` is four point lamps, `rods` is three rod-shaped lamps, and "
            "`both` picks either at random with equal probability."
        ),
    )
    point_watts: _Range = Field(
        default=(100, 800), description="The range of a point lamp's strength, in watts."
    )
    rod_watts: _Range = Field(
        default=(10, 150), description="The range of a rod lamp's strength, in watts."
    )
    kelvin: Annotated[tuple[_Kelvin, _Kelvin], AfterValidator(_check_ascending)] = Field(
        default=(4000, 6000),
        description="The range of the lamps' blackbody colour temperature, in kelvin.",
    )

    background: Literal["clutter", "blank"] = Field(
        default="clutter",
        description=(
            "What is behind the object: `clutter` is a clip of other objects on a floor, and "
            "`blank` is a plain grey."
        ),
    )
    backgrounds: PositiveInt = Field(default=8, description="How many background clips to render.")
    clutter: _ObjectCount = Field(
        default=25, description="How many objects are on the floor of each background clip."
    )

    scenes: NonNegativeInt = Field(
        default=0,
        description=(
            "How many training images of detection scenes to render for each class set and look. "
            "With 0, clips are rendered instead."
        ),
    )
    test_scenes: NonNegativeInt | None = Field(
        default=None,
        description=(
            "How many test images of detection scenes to render for each class set and look. By "
            "default a quarter of `scenes`."
        ),
    )
    scene_objects: Annotated[
        tuple[_ObjectCount, _ObjectCount], AfterValidator(_check_ascending)
    ] = Field(
        default=(2, 6), description="The range of the number of objects in a detection scene."
    )
    looks: Annotated[tuple[LookName, ...], Field(min_length=1)] = Field(
        default=("photo",),
        description=(
            "The looks to render each class set in: any of `photo`, `night`, `cartoon`, "
            "`watercolor` and `sketch`."
        ),
    )
    class_sets: PositiveInt = Field(
        default=1,
        description="How many disjoint sets to divide the classes into, for detection scenes.",
    )
