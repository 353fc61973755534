"""Whether a scan's intensities are reflectances, and which stored value is full intensity."""

import math

import numpy as np

from ..structures import SensorProfile
from .sample import MIN_RETURNS, Sample, quantiles

USUAL_SCALES = (1.0, 255.0, 65535.0)
BRIGHTEST = 0.6  # of full intensity; a higher 90th percentile is dimmed to this
TYPICAL_PEAK = 2 / 3  # of full intensity; where the 99th percentile goes on an unknown scale
LARGEST_SCALE = 1e29
MOST_NEGATIVE = 0.05
MOST_SATURATED = 0.1
LEAST_CONTRAST = 0.45  # between the 10th and the 90th percentile, as a share of the latter
# Shares of the variance. Roads are darker than walls, so real values follow each coordinate a bit.
LEAST_EXPLAINED = 0.03
MOST_EXPLAINED = 0.8
MOST_FADE = 4.0  # the nearer half's mean over the farther half's
FEWEST = 1000  # values; fewer do not prove noise

ABSENT = "no intensity, or the same in every row; labels come from shape alone"
IGNORED = (
    "the intensities {}, so labels come from shape alone; "
    "to use them anyway, give `intensity_scale` in a sensor file"
)


def estimate_intensity(
    sample: Sample, stated: float | None, own: SensorProfile
) -> tuple[float, tuple[str, ...]]:
    """The `intensity_scale`, which is 0 for values that would mislead, and notes on it."""
    if stated == 0:
        return 0.0, ()
    if not len(sample) or sample.intensity.min() == sample.intensity.max():
        return stated or 0.0, (ABSENT,)
    low, dark, bright, peak = quantiles(sample.intensity, MOST_NEGATIVE, 0.1, 0.9, 0.99)
    min_peak = own.min_peak_intensity if len(sample) >= MIN_RETURNS else None
    scale = _scale(bright, peak, min_peak)
    if stated is not None:
        if low < 0:
            return stated, ("negative intensities count as 0; shift them, or set the scale to 0",)
        if scale and not 1 / 16 < scale / stated < 16:
            return stated, (f"intensities look like 0 to {scale:.3g}; check intensity_scale",)
        return stated, ()
    if min_peak is None:  # too little is known of these intensities, or of the model's, to judge
        return scale, ()

    fault = _odd_values(sample, low, dark, bright) or _odd_pattern(sample, bright)
    return (0.0, (IGNORED.format(fault),)) if fault else (scale, ())


def _scale(bright: float, peak: float, min_peak: float | None) -> float:
    """A usual scale, or one that brings the 90th and 99th percentiles to familiar values."""
    if min_peak is None:  # as for users' weights of format 1, which were trained under this rule
        usual = next((full for full in USUAL_SCALES if peak <= 1.01 * full), math.inf)
        scale = usual if peak > 0.1 * usual else peak / TYPICAL_PEAK
    else:
        usual = next((full for full in USUAL_SCALES if bright <= full), math.inf)
        # The less of a usual scale the values fill, the less likely it is to be theirs.
        doubt = min(1 - peak / usual / min_peak, 1)
        scale = peak / (min_peak + doubt * (TYPICAL_PEAK - min_peak)) if doubt > 0 else usual
        scale = max(scale, bright / BRIGHTEST)
    return min(max(scale, 0), LARGEST_SCALE)


def _odd_values(sample: Sample, low: float, dark: float, bright: float) -> str | None:
    values = sample.intensity
    if low < 0:
        return "are often negative"
    if bright - dark <= LEAST_CONTRAST * bright:
        return "hardly vary"
    if np.count_nonzero(values == values.max()) > MOST_SATURATED * len(values):
        return "are often saturated"
    dimmed = _dimmed(values, bright)
    near = sample.ranges < quantiles(sample.ranges, 0.5)[0]
    if dimmed @ near > MOST_FADE * (dimmed @ ~near):
        return "fade with distance, as raw photon counts do"
    return None


def _odd_pattern(sample: Sample, bright: float) -> str | None:
    """Detect time, ring or a simulated fade, which follow one coordinate, and noise."""
    x, y, z = sample.xyz
    places = dict(
        distance=6 * np.log2(sample.ranges + 1),
        elevation=100 * (z / sample.ranges + 1),
        azimuth=10 * (np.arctan2(y, x) + 4),
        height=5 * (z - z.min()),
    )
    values = _standardised(sample.intensity, bright)
    explained = {name: _explained(values, bins.astype(np.intp)) for name, bins in places.items()}
    for coordinate, share in explained.items():
        if share > MOST_EXPLAINED:
            return f"follow the points' {coordinate} and not their surfaces"
    is_noise = len(values) >= FEWEST and max(explained.values()) < LEAST_EXPLAINED
    return "look like noise" if is_noise else None


def _dimmed(intensity: np.ndarray, bright: float) -> np.ndarray:
    """Clipped, so that reflectors do not dominate."""
    return np.minimum(np.maximum(intensity.astype(float), 0), bright / BRIGHTEST)


def _standardised(intensity: np.ndarray, bright: float) -> np.ndarray:
    """Dimmed, and then with mean 0 and variance 1."""
    values = _dimmed(intensity, bright)
    values -= values.sum() / len(values)
    return values / (math.sqrt(values @ values / len(values)) or 1)


def _explained(values: np.ndarray, bins: np.ndarray) -> float:
    """The share of standardised values' variance between their bins, beyond what chance gives."""
    counts, sums = np.bincount(bins), np.bincount(bins, values)
    freedom = len(values) - np.count_nonzero(counts)
    within = len(values) - float(sums @ (sums / np.maximum(counts, 1)))
    return 1 - within / freedom if freedom > len(values) / 4 else 0.0
