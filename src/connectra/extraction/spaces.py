"""Verification that an image and an atlas are in the same coordinate space."""

import re
from pathlib import Path

from connectra.exceptions import InputError
from connectra.extraction.parcels import Grid
from connectra.extraction.paths import get_entity, has_native_space_label
from connectra.io.readers.nifti import get_space_code, open_image

_SCANNER_SPACE_CODE = 1
# These templates agree closely enough that atlases are routinely shared between them.
_ADULT_MNI_SPACE = re.compile(r"MNI(152.*|305|Colin27)?|IXI549Space", re.I)


def check_same_space(image: Path, atlas: Path, template: str | None = None) -> None:
    """Raise `InputError` if file names or headers put `image` and `atlas` in different spaces.

    `template` is the space of an atlas that was fetched by name.
    """
    image_space, atlas_space = get_entity(image, "space"), template or _get_atlas_space(atlas)
    atlas_participant = get_entity(atlas, "sub")
    if atlas_participant and (not atlas_space or has_native_space_label(atlas)):
        is_aligned = atlas_participant == get_entity(image, "sub") and (
            not image_space
            or (has_native_space_label(image) and atlas_space in (None, image_space))
        )
        atlas_space = f"{atlas_space or 'native'} space of sub-{atlas_participant}"
    elif has_native_space_label(image) or has_native_space_label(atlas):
        is_aligned = False
    elif image_space:
        spaces = {_ADULT_MNI_SPACE.sub("MNI", s) for s in (image_space, atlas_space) if s}
        is_aligned = len(spaces) == 1
    else:
        images = open_image(image), open_image(atlas)
        is_scanner_space = [get_space_code(item) == _SCANNER_SPACE_CODE for item in images]
        # ITK labels all its outputs as scanner space, but then they share a grid.
        has_same_grid = Grid.from_image(images[0]) == Grid.from_image(images[1])
        is_aligned = not is_scanner_space[0] or (is_scanner_space[1] and has_same_grid)
    if not is_aligned:
        raise InputError(
            f"{image} is not in the space of {atlas.name}: the image's space is "
            f"{image_space or 'scanner or unspecified'}, and the atlas's is "
            f"{atlas_space or 'a template'}. Specify images that are normalised to the atlas or, "
            "if these are, set `assume_aligned`.",
            "assume_aligned",
        )


def _get_atlas_space(atlas: Path) -> str | None:
    """Return the space in the atlas's BIDS entities, or MNI152 for a name such as X_FSLMNI152."""
    return get_entity(atlas, "space|tpl") or ("MNI152" if "MNI152" in atlas.name.upper() else None)
