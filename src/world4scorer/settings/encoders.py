"""What the choice of an encoder implies outside the network. The encoders themselves are in `model/`."""

from typing import NamedTuple

BACKBONE = "vit_small_patch14_reg4_dinov2.lvd142m"
VIT_PATCH = 14  # The side of the ViT's patches, in pixels.


class EncoderKind(NamedTuple):
    has_cameras: bool  # Without them, no image is read, drawn or checked.
    is_large: bool  # It is worth a GPU, half precision and compiling, and one process gives it all the cores.
    has_backbone: bool  # It is built on BACKBONE, which must be downloaded.
    side_multiple: int  # An image's height and width must be multiples of this.


ENCODERS = {
    "dinov2": EncoderKind(has_cameras=True, is_large=True, has_backbone=True, side_multiple=VIT_PATCH),
    "conv": EncoderKind(has_cameras=True, is_large=False, has_backbone=False, side_multiple=1),
    "none": EncoderKind(has_cameras=False, is_large=False, has_backbone=False, side_multiple=1),
}
