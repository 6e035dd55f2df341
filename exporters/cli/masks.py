"""`edgebake masks`: COCO or LVIS instances to semantic masks."""

import argparse
import sys
from pathlib import Path

from ..records.errors import InputError
from ..records.machine import usable_cores


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("annotations", type=Path, metavar="ANNOTATIONS", help="COCO or LVIS instance annotations")
    parser.add_argument("out", type=Path, metavar="OUT", help="the folder for one .npz per image, and categories.json")
    parser.add_argument("--workers", type=int, default=usable_cores(), help="images at a time (default: cores)")


def run(args: argparse.Namespace) -> int:
    # Imported here, because every command builds this parser.
    from rich.console import Console
    from rich.progress import track

    from ..data.labels.coco_file import read_coco
    from ..data.labels.mask_export import MAPPING_NAME, export_masks

    if args.workers < 1:
        raise InputError(f"--workers is {args.workers}. Give 1 or more.")
    coco = read_coco(args.annotations)
    if not coco.images:
        raise InputError(f"{args.annotations} lists no images. Export the annotations again.")
    outlined = [bool(item.fields.get("segmentation")) for image in coco.images for item in image.annotations]
    if outlined and not any(outlined):
        raise InputError(f"{args.annotations} has boxes but no polygons or RLE. Give segmentation labels.")
    if missing := outlined.count(False):
        print(f"warning: {missing} of {len(outlined)} objects have no outline, and so no mask.", file=sys.stderr)
    console = Console(stderr=True)
    written = export_masks(coco, args.out, args.workers)
    count = sum(
        1 for _ in track(written, "Writing masks", len(coco.images), console=console, disable=not console.is_terminal)
    )
    print(f"Wrote {count} masks of {len(coco.category_ids)} categories, and {MAPPING_NAME}, to {args.out}")
    return 0
