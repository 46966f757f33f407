"""Public example data, downloaded once and cached with pooch.

Each file is pinned by a GitHub commit and its SHA-256. The cache is the user's, unless the environment variable
``GRSIR_DATA_DIR`` names a directory. ``GRSIR_DATA_URL`` names a mirror that holds the files under their own names.
"""

import os
from pathlib import Path
from typing import NamedTuple

import pooch

from grsir.core.errors import InputError


class _Source(NamedTuple):
    repository: str
    commit: str
    directory: str
    sha256_by_name: dict[str, str]


_SOURCES = (
    _Source(
        "WardDepoorter/AE4895-Measurement_strategies",
        "06e69068a75b40d86a6cdfd773baa06692c44146",
        "",
        {
            "C1711573513_1_ir.cub": "77680ed7c49f620c6dc5066adc882a39960e0f328dc2184375bd7a8fb260f736",
        },
    ),
    _Source(
        "mrejonlopez/Hapke-Model",
        "e9872763c3bb6d9cfa576cd62d2b8becc4b5920f",
        "",
        {
            "C1597180162_1_ir.cub": "468158802465f07f69956529b92b46084ea3b93a5ef967de98cd1699761bef74",
        },
    ),
    _Source(
        "varda-pro/Varda",
        "88e1911d916cbd3f43553d80147b5e28f8485101",
        "src/varda/crism/_tests/data/",
        {
            "cdr420862848019_at0000000l_7.img": "1a35f7445e610bbb589300980c30b7a34cacbedceb309389cc3e6161b0d8b17a",
            "cdr420862848019_at0000000l_7.lbl": "8c503c7f0b09feefc53bbe7ee488cdb7a7b2e26c819a1b17905d8312aa1d5a53",
            "cdr490947778566_wa0000000l_3.img": "c1506c31bb7138582e893af5199ea86bbb3996a2928fd3254b646894ac33b361",
            "cdr490947778566_wa0000000l_3.lbl": "0b0347932782e189e745d8861c797614a5c407d939be0fbd022c21d54679b72c",
            "frs00031442_01_de168l_ddr1.img": "ee01de9a683c00ab15929ec472fdb6de47b401d704987cb9c5ea8410a413a138",
            "frs00031442_01_de168l_ddr1.lbl": "060f25ed514453dba24512434524cdf258f1d7be7bf965533de769750421764a",
            "frs00031442_01_if168l_trr3.img": "3a1240c0a41b7c1ec5cf19e21e75119e2f386d97c961ab39c35aba775c9a27b8",
            "frs00031442_01_if168l_trr3.lbl": "b6455c8cfcd6b9fa8cb7dba590a8dd460e762f71dcebfb2a4bed2fbb9eeafd20",
        },
    ),
    _Source(
        "Michael-S-Phillips/SCAT",
        "02692760fa3315335a8265a96c03fab9dc3e97a2",
        "mrocr_8001/mrocr_8001/data/",
        {
            "crism_typespec_co2_ice.lbl": "0a5dfc955b6a4dce5c3fc717bf352b8894c30501ebe5eb2cde8d7e235d8bc3dc",
            "crism_typespec_co2_ice.tab": "c4e829cc202be7810b2a8b573766bd76dcd3c69ad37d67db67c4ae32b3ce6c1b",
            "crism_typespec_gypsum.lbl": "73837943911af8c2989d3c45464bad460586458bb77f212e00c88bdcb967417a",
            "crism_typespec_gypsum.tab": "9b2ef727a32a40e4e1a1833c6d95d1853bc2004de94bf33165f84127deacd9ff",
            "crism_typespec_h2o_ice.lbl": "8200aed869ebdf74a605f25aef3406f237f1d10e96a7f504e03349983218f65a",
            "crism_typespec_h2o_ice.tab": "98486f56faad1dc89ebbc25f87e373ca88f1427b590dd08e3bca95552de77b03",
            "crism_typespec_hcp.lbl": "1187a8868a77ed4979bad614923f09ad33b5ada8157e3ca11bdf2869526881cb",
            "crism_typespec_hcp.tab": "67f68983634414f5315e9fa95460e7e6e87f6f47e01579d46d0c65d83d0e5e8a",
            "crism_typespec_lcp.lbl": "e39bf19cb48c2b3408a29d626f22746d074491c4da7c79f6d5d7ee2cdd4162a1",
            "crism_typespec_lcp.tab": "ec86cee21dc8825216a88f4603c652e9be31ba6f3368d544f77e2c2bb9b74b47",
            "crism_typespec_plagioclase.lbl": "4125abcc836f78e21d58ab1398e1b40153495398268e2522e233e2b7fc2ac298",
            "crism_typespec_plagioclase.tab": "068f12820f4aa7222c4071bd050f0ede7b51de297417210e5b60bce731a70449",
        },
    ),
    _Source(
        "USGS-Astrogeology/PyHAT",
        "e4f0d106aa14657707c487cd0ee318c092ea9abe",
        "libpysat/examples/CRISM/",
        {
            "frt0000932c_07_if164j_mtr3_subsampled.tif": (
                "dde084fba6be7691336ca03bfa4ee8076fe90b7e51b3b24866c61c4f3cfc7a9f"
            ),
            "frt0000932c_07_if164j_mtr3_subsampled.tif.aux.xml": (
                "6c8b9bf820fa593bf1267ea9e81ba7d1a7ce138bfe1a6f48b60b504a671d3149"
            ),
        },
    ),
)
REGISTRY = {name: sha256 for source in _SOURCES for name, sha256 in source.sha256_by_name.items()}
URLS = {
    name: f"https://github.com/{source.repository}/raw/{source.commit}/{source.directory}{name}"
    for source in _SOURCES
    for name in source.sha256_by_name
}
_TYPE_SPECTRA = ("co2_ice", "h2o_ice", "gypsum", "lcp", "hcp", "plagioclase")


def fetch_enceladus() -> list[Path]:
    """Return two Cassini VIMS cubes of Enceladus, at phase angles of 19 and 107 degrees (I/F, ISIS3, 2 MB).

    Credit: NASA/Caltech-JPL/University of Arizona/Osuna-CNRS-Nantes Universite; Le Mouelic et al. (2019), Icarus 319,
    121. Their angles and positions need the extra ``grsir[vims]``.
    """
    return [fetch_file(name) for name in REGISTRY if name.endswith("_ir.cub")]


def fetch_crism_observation() -> Path:
    """Return the label of a crop of CRISM observation FRS00031442, which holds no ice (I/F, PDS3, 4 MB).

    Its geometry (DDR), column wavelengths (WA) and gas transmission (AT) are placed beside it. Credit: NASA PDS and
    the CRISM team at JHU/APL; cropped by the Varda project.
    """
    paths = [fetch_file(name) for name in REGISTRY if name.startswith(("frs00031442", "cdr4"))]
    return next(path for path in paths if path.name.endswith("trr3.lbl"))


def fetch_crism_projected_cube() -> Path:
    """Return a subsampled, map-projected CRISM cube of FRT0000932C, which holds no CO2 ice (I/F, GeoTIFF).

    Credit: the CRISM team at JHU/APL (Murchie et al. 2007, JGR 112, E05S03); subsampled by USGS for PyHAT.
    """
    name = "frt0000932c_07_if164j_mtr3_subsampled.tif"
    fetch_file(f"{name}.aux.xml")  # holds the wavelengths
    return fetch_file(name)


def fetch_crism_type_spectrum(name: str = "co2_ice") -> Path:
    """Return the table of a CRISM type spectrum of Mars. Column 3, counted from 0, is the corrected spectrum.

    `name` is "co2_ice", "h2o_ice", "gypsum", "lcp", "hcp" or "plagioclase". Credit: Viviano-Beck et al. (2014), JGR
    Planets 119, 1403; PDS data set MRO-M-CRISM-4-TYPESPEC-V1.0.
    """
    if name not in _TYPE_SPECTRA:
        raise InputError(f"name must be one of {', '.join(_TYPE_SPECTRA)}, got {name!r}.")
    fetch_file(f"crism_typespec_{name}.lbl")
    return fetch_file(f"crism_typespec_{name}.tab")


def fetch_file(name: str) -> Path:
    """Return the cached copy of a file of the `REGISTRY`, after downloading it if it is missing or damaged."""
    if name not in REGISTRY:
        raise InputError(f"There is no example file {name!r}. The names are in grsir.datasets.REGISTRY.")
    mirror = os.environ.get("GRSIR_DATA_URL")
    url = f"{mirror.rstrip('/')}/{name}" if mirror else URLS[name]
    directory = Path(os.environ.get("GRSIR_DATA_DIR") or pooch.os_cache("grsir")).expanduser()
    try:
        return Path(pooch.retrieve(url, f"sha256:{REGISTRY[name]}", fname=name, path=directory))
    except (OSError, ValueError) as error:  # requests raises the first, and pooch the second for a wrong hash
        raise InputError(
            f"Could not fetch {url} ({error}). Check the connection, or put a copy of {name} in {directory}."
        ) from error
