"""The sensors that are known by name. Lengths are metres and angles degrees."""

from typing import Any

ROSETTE = 64  # a Livox's pattern has no beams; it is treated as a dense spinning unit's

# Beams, upper and lower edge of the field, and the range past which a row is no return. That lies
# above the rated range, since bright targets return from farther away.
UNITS = {
    "vlp-16": (16, 15.0, -15.0, 200.0),
    "vlp-32c": (32, 15.0, -25.0, 300.0),
    "hdl-32e": (32, 10.67, -30.67, 200.0),
    "hdl-64e": (64, 2.0, -24.9, 200.0),
    "vls-128": (128, 15.0, -25.0, 300.0),
    **{f"os0-{beams}": (beams, 45.0, -45.0, 200.0) for beams in (32, 64, 128)},
    **{f"os1-{beams}": (beams, 22.5, -22.5, 300.0) for beams in (32, 64, 128)},
    **{f"os2-{beams}": (beams, 11.25, -11.25, 500.0) for beams in (32, 64, 128)},
    "os1-64-gen1": (64, 16.6, -16.6, 200.0),
    "pandora": (40, 7.0, -16.0, 300.0),
    "pandar-40p": (40, 15.0, -25.0, 300.0),
    "pandar-64": (64, 15.0, -25.0, 300.0),
    "pandar-xt16": (16, 15.0, -15.0, 200.0),
    "pandar-xt32": (32, 15.0, -16.0, 200.0),
    "pandar-qt": (64, 52.1, -52.1, 100.0),
    "livox-mid-40": (ROSETTE, 19.2, -19.2, 500.0),
    "livox-mid-70": (ROSETTE, 35.2, -35.2, 500.0),
    "livox-mid-360": (ROSETTE, 52.0, -7.0, 150.0),
    "livox-horizon": (ROSETTE, 12.55, -12.55, 500.0),
    "livox-avia": (ROSETTE, 38.6, -38.6, 500.0),
    "livox-hap": (ROSETTE, 12.5, -12.5, 300.0),
    "livox-tele-15": (ROSETTE, 8.1, -8.1, 1000.0),
}

# A unit's preset knows nothing of its mount or of how intensity was stored. A data set's does.
PRESETS: dict[str, dict[str, Any]] = {
    "semantickitti": dict(
        name="semantickitti",
        beams=64,
        fov_up=3.0,
        fov_down=-25.0,
        max_range=120.0,
        height=1.73,
        rotation=(0.0, 0.0, 0.0),
    ),
    "nuscenes": dict(
        name="nuscenes",
        beams=32,
        fov_up=10.67,
        fov_down=-30.67,
        max_range=120.0,
        height=1.84,
        rotation=(0.0, 0.0, 0.0),
        body=(-0.9, -1.6, -1.5, 0.9, 2.4, 0.1),  # the car, whose nose is along +y
    ),
    "merged": dict(
        name="merged", beams=ROSETTE, fov_up=90.0, fov_down=-90.0, max_range=300.0, merged=True
    ),
    **{
        name: dict(name=name, beams=beams, fov_up=up, fov_down=down, max_range=reach)
        for name, (beams, up, down, reach) in UNITS.items()
    },
}

# How the benchmarks store intensity, and how dim their scans get. This describes a model's sensor:
# a user's scans from the same rig may be stored otherwise, so the names do not state it.
TRAINING_INTENSITY = {
    "semantickitti": dict(intensity_scale=1.0, min_peak_intensity=0.25),
    "nuscenes": dict(intensity_scale=255.0, min_peak_intensity=0.1),
}
