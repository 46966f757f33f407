"""Write forward_models/data/omega.json from the instrument tables in ../shared.

Usage: python scripts/preparation/tabulate_omega.py
"""

import json
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).resolve().parents[2]
TABLES = ROOT.parent / "shared" / "data" / "instruments"
CREDIT = (
    "Figures from omegapy 3.3 (MIT licence, copyright 2023 Aurelien Stcherbinine), after the OMEGA team's SOFT10 "
    "release. Soils after Erard & Calvin (1997), Icarus 130, 449. Lists are indexed by channel."
)


def main():
    channels = pd.read_csv(TABLES / "omega_channels.csv")
    soils = pd.read_csv(TABLES / "omega_reference_soil_spectra.csv")
    # A channel counts as dead once it is unusable at either exposure time.
    last_orbit = channels.filter(like="unusable_after_orbit").min(axis=1).dropna().astype(int)
    tables = {
        "credit": CREDIT,
        "wavelength_um": channels.wavelength_um.tolist(),
        "dead_after_orbit": {orbit: group.index.tolist() for orbit, group in last_orbit.groupby(last_orbit)},
        "transmission": channels.atmosphere_transmission.dropna().round(4).tolist(),
        "bright": soils.reflectance_bright.round(4).tolist(),
        "dark": soils.reflectance_dark.round(4).tolist(),
    }
    lines = ",\n".join(f'"{key}": {json.dumps(value)}' for key, value in tables.items())
    (ROOT / "forward_models" / "data" / "omega.json").write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
