"""Pictures as a model's image processor expects them."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps

from ..errors import Error

ENDINGS = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".heic", ".avif")


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in ENDINGS


def upright_rgb(picture: Any, where: str) -> Any:
    """The picture turned as its EXIF says, on white where it is transparent. Arrays and tensors stay as they are."""
    if not isinstance(picture, Path | Image.Image):
        return picture
    try:
        if isinstance(picture, Path):
            with Image.open(picture) as file:
                return _rgb(file)
        return _rgb(picture)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise Error(
            f"Cannot read the picture {where} ({error}). Remove it, or save it again as JPEG or PNG."
        ) from error


def _rgb(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # 16 bits of grey, which Pillow would clip to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def thumbnail(picture: Any, where: str, side: int) -> Image.Image | None:
    """A square preview. An array is stretched from black to white, or gives None if it is not shaped as a picture."""
    picture = upright_rgb(picture, where)
    if not isinstance(picture, Image.Image):
        values = torch.as_tensor(picture).detach().cpu().float().squeeze().nan_to_num()
        values = values.movedim(0, -1) if values.ndim == 3 and len(values) == 3 else values
        if values.ndim < 2 or values.shape[2:] not in ((), (3,)):
            return None
        values = (values - values.min()) / (values.max() - values.min()).clamp_min(1e-12)
        picture = Image.fromarray((255 * values).byte().numpy())
    resampling = Image.Resampling.NEAREST if max(picture.size) < side else Image.Resampling.BICUBIC
    return ImageOps.fit(picture, (side, side), resampling)
