"""The settings that the detector on a frozen backbone adds."""

from pydantic import Field

from jaxinc.detect.head import Limits
from jaxinc.detect.settings import Settings


class FrozenSettings(Settings):
    """A detector's settings, with those of the gate and of a head that learns on."""

    gate: float | None = Field(
        default=Limits().gate,
        gt=0,
        description="A region loses its score if it lies further from its class than this many "
        "times the distance of 99% of that class's boxes. Null lets every region pass.",
    )
    distil_old: float = Field(
        default=3,
        ge=0,
        description="When a head learns on: the weight of the distillation on its old images, "
        "for each of those to one new image.",
    )
