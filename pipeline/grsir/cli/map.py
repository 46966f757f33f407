"""grsir map: cubes to maps, with a trained model."""

from pathlib import Path
from typing import Any

import click

from grsir.cli import options
from grsir.cli.cube_options import add_cube_options
from grsir.cli.map_options import add_map_options, print_results, raise_failures, translate_records
from grsir.cli.printing import print_json
from grsir.core.errors import InputError


@click.command("map")
@click.argument("model", type=options.INPUT_FILE)
@click.argument("cubes", metavar="CUBE...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("-o", "--output", required=True, metavar="MAP.tif|MAP.nc|DIR", help="A map, or a directory for many.")
@add_map_options
@add_cube_options
@options.overwrite
@options.as_json
def command(
    model: Path,
    cubes: tuple[Path, ...],
    output: str,
    map_format: str | None,
    reading: dict[str, Any],
    as_json: bool,
    **settings: Any,
) -> None:
    """Map cubes with a trained model.

    Into a directory, it continues past a bad cube, and skips the maps that are up to date.

    \b
    grsir map model.npz cube.img -o map.tif
    grsir map model.npz archive/*.nc -o maps --target co2_grain_um
    """
    from grsir.io.storage.isolation import start_hdf5_reader

    start_hdf5_reader(cubes)  # it starts while this process imports the rest
    if Path(output).suffix and not output.endswith(("/", "\\")) and not Path(output).is_dir():
        from grsir.apply.mapping import write_map

        if map_format and not Path(output).suffix.lower().startswith(f".{map_format}"):
            raise click.UsageError(f"{output} is not a .{map_format} file. Change its suffix, or leave out --format.")
        records = [write_map(model, _find_only_cube(cubes), output, **settings, **reading)]
    else:
        from grsir.apply.archive import map_archive

        records = map_archive(model, cubes, output, suffix=f".{map_format or 'tif'}", **settings, **reading)
    if as_json:
        print_json({"maps": translate_records(records)})
    else:
        print_results(records)
    raise_failures(records)


def _find_only_cube(paths: tuple[Path, ...]) -> Path:
    """Return the one cube among the paths. A wildcard such as cube.* also matches its header."""
    if len(paths) == 1:
        return paths[0]
    from grsir.apply.archive_cubes import find_cubes

    entries = find_cubes(paths, {})
    if len(entries) > 1:
        raise InputError(f"{len(entries)} cubes cannot go into one map. Give -o a directory; grsir mosaic joins maps.")
    return entries[0].source
