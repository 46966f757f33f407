"""The verdict on a map or a table of estimates: how far its values can be trusted, and what to try otherwise."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from grsir.core.errors import format_list
from grsir.io.maps.layout import VERDICT_LEVELS

# Fractions of the pixels with a problem. Even a good scene loses some, at its limb and in its shadows.
_ADVICE_FRACTION, _CARE_FRACTION, _MAJORITY = 0.1, 0.2, 0.5
_MIN_VALID_FRACTION = 0.01  # fewer valid pixels are as likely to be the classifier's false positives
_BACKGROUND_TERRAIN = "ground"  # no recipe has targets for it

_NO_DATA_ADVICE = (
    "They are fill, in the dark, masked, or lack too many of the model's bands. Check the file with "
    "`grsir.open_cube()`. If many bands are dead or saturated, train with `like=` this file."
)
_OUT_OF_DISTRIBUTION_ADVICE = (
    "That may be right. If not, check the wavelengths with `grsir.open_cube()`, train with the real `noise=`, or "
    "change the recipe. `keep_flagged=True` keeps their values."
)
_OUT_OF_RANGE_ADVICE = (
    "Check `quantity=` and the angles, or train on a wider range. `keep_flagged=True` keeps their values."
)
_POOR_FIT_ADVICE = (
    "`grsir.comparison.compare_scene()` shows where the forward model departs from them. If the level is wrong, "
    "check `quantity=` and the angles. If an absorption is missing, add its material to the recipe, or exclude it "
    "with `wavelengths=`."
)
_SATURATION_ADVICE = "Those bands are treated as missing. Use a shorter exposure if there is one."
_OPEN_INTERVAL_ADVICE = (
    "The truth may lie beyond the trained range. Widen that range in the recipe, or choose a recipe for this surface."
)
_UNCONSTRAINED_ADVICE = "Their intervals span the whole trained range. The material may be absent, or the noise high."
_OTHER_TERRAIN_ADVICE = "To measure {}, choose a `recipe=` that has targets for it."


@dataclass(frozen=True)
class PixelCounts:
    """The pixels of a map, or the rows of a table, by outcome. Each is counted once in the first group of fields."""

    valid: int = 0
    undetermined: int = 0  # not flagged, but every estimate is unconstrained
    poor_fit: int = 0
    out_of_range: int = 0
    out_of_distribution: int = 0
    incomplete: int = 0  # observed, but with too many bands missing
    empty: int = 0  # fill, dark or masked
    targetless_terrains: Counter[str] = field(default_factory=Counter)  # recognised, with nothing to estimate

    valid_terrains: Counter[str] = field(default_factory=Counter)
    unconstrained: Counter[str] = field(default_factory=Counter)  # by parameter
    out_of_range_causes: list[str] = field(default_factory=list)  # parameters and angles, with their trained ranges
    first_parameter: str = ""
    open_interval_fraction: float = 0.0  # of the first parameter's intervals
    saturated_fraction: float = 0.0  # of the observed pixels
    has_goodness_of_fit: bool = True  # models of formats 1 and 2 have none

    @property
    def candidates(self) -> int:
        """The pixels that should have had a value."""
        flagged = self.poor_fit + self.out_of_range + self.out_of_distribution + self.incomplete
        return self.valid + self.undetermined + flagged

    @property
    def observed(self) -> int:
        """The pixels that hold a measurement."""
        return self.candidates + self.targetless_terrains.total()


@dataclass(frozen=True)
class Verdict:
    """`level` is one of `VERDICT_LEVELS`. `findings` state the counts, and `advice` each problem with its remedy."""

    level: str
    headline: str
    findings: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)
    flags: dict[str, int] = field(default_factory=dict)  # the total, and the count of each flag, by heading

    def translate(self, format_message: Callable[[str], str]) -> "Verdict":
        """Return the verdict with its advice reworded for another interface."""
        return replace(self, advice=list(map(format_message, self.advice)))

    def to_record(self) -> dict[str, Any]:
        """Return the form that maps store and that records hold."""
        return {"level": self.level, "headline": self.headline, "findings": self.findings, "advice": self.advice}


def assess_counts(counts: PixelCounts, noun: str = "pixels") -> Verdict:
    """Return the verdict on one map or table. `noun` is "pixels" or "spectra".

    >>> assess_counts(PixelCounts(valid=40, poor_fit=60)).headline
    'Do not trust these values: most pixels are poorly fitted.'
    """
    if counts.observed == counts.incomplete:
        advice = [f"All of the {noun} have no data. {_NO_DATA_ADVICE}"]
        return Verdict("bad", "Nothing was mapped.", [f"None of the {noun} has usable data."], advice)
    level, headline = _choose_headline(counts, noun)
    return Verdict(level, headline, _list_findings(counts, noun), _list_advice(counts, noun))


def combine_verdicts(verdicts: Mapping[str, Verdict], failed_count: int = 0) -> Verdict:
    """Return the verdict on a run, which is the worst of its inputs'. `verdicts` are by the name of the input."""
    total = len(verdicts) + failed_count
    failures = [f"{failed_count} of {total} inputs could not be mapped."] if failed_count else []
    if not verdicts:
        return Verdict("bad", "Nothing was mapped.", failures)
    worst = max(verdicts.values(), key=lambda verdict: VERDICT_LEVELS.index(verdict.level))
    if total == 1:
        return worst
    names = [name for name, verdict in verdicts.items() if verdict.headline == worst.headline]
    if len(names) == len(verdicts) and worst.level == "good":
        return Verdict(worst.level, worst.headline, [f"This holds for {len(names)} of the {total} inputs.", *failures])
    levels = Counter(verdict.level for verdict in verdicts.values())
    findings = [
        f"This is the worst verdict, and is that of {format_list(names, 5)}.",
        f"Of the {total} inputs, {levels['good']} are good, {levels['care']} need care and {levels['bad']} are bad.",
    ]
    return Verdict(worst.level, worst.headline, findings + failures, [f"{names[0]}: {text}" for text in worst.advice])


def format_percent(fraction: float) -> str:
    """Format a fraction so that rounding never gives 0 % or 100 %.

    >>> [format_percent(value) for value in (0, 0.0004, 0.034, 0.5, 0.999, 1)]
    ['0 %', 'under 0.1 %', '3.4 %', '50 %', 'over 99 %', '100 %']
    """
    rounded = f"{float(f'{100 * fraction:.2g}'):g}"
    number = "under 0.1" if 0 < fraction < 0.001 else "over 99" if 0.99 < fraction < 1 else rounded
    return f"{number} %"


def _choose_headline(counts: PixelCounts, noun: str) -> tuple[str, str]:
    """Return the level and headline of the first rule that applies."""
    candidates = max(counts.candidates, 1)
    # An unknown surface is not expected to fit, so it says nothing about the values of the other pixels.
    poor_fit = counts.poor_fit / max(counts.valid + counts.undetermined + counts.out_of_range + counts.poor_fit, 1)
    outside = (counts.out_of_distribution + counts.out_of_range) / candidates
    is_empty = counts.valid < _MIN_VALID_FRACTION * counts.observed
    is_poor = poor_fit > _MAJORITY and counts.poor_fit >= _MIN_VALID_FRACTION * counts.observed
    is_incomplete = counts.incomplete > _MAJORITY * candidates
    is_undetermined = counts.undetermined > _MAJORITY * candidates
    is_partial = counts.valid < (1 - _CARE_FRACTION) * candidates
    quantifier = "Almost none" if counts.valid else "None"
    rules = [
        (is_poor, "bad", f"Do not trust these values: most {noun} are poorly fitted."),
        (is_incomplete, "bad" if is_empty else "care", f"Most {noun} lack too many bands to get a value."),
        (is_undetermined, "bad" if is_empty else "care", f"Most {noun} do not constrain any parameter."),
        (is_empty, "bad", f"{quantifier} of the {noun} is a surface that the model measures."),
        (outside > _MAJORITY, "care", f"Use with care: most {noun} are outside what the model knows."),
        (counts.saturated_fraction > _CARE_FRACTION, "care", f"Use with care: many {noun} have saturated bands."),
        (counts.open_interval_fraction > _MAJORITY, "care", "Use with care: most values are only limits."),
        (is_partial, "care", f"Use with care: the model describes only part of the {noun}."),
        (not counts.has_goodness_of_fit, "care", "The fit was not checked: the model is too old. Train it again."),
    ]  # fmt: skip
    default = "good", f"The forward model fits the {noun} that have values."
    return next(((level, headline) for applies, level, headline in rules if applies), default)


def _list_findings(counts: PixelCounts, noun: str) -> list[str]:
    def format_fractions(counter: Counter[str]) -> str:
        return format_list(f"{format_percent(n / counts.observed)} {name}" for name, n in counter.most_common() if n)

    terrains = +counts.valid_terrains
    by_terrain = (
        f": {format_fractions(terrains)}" if len(terrains) > 1 else "".join(f", as {name}" for name in terrains)
    )
    withheld = {
        "poor fit": counts.poor_fit,
        "foreign surface": counts.out_of_distribution,
        "beyond trained range": counts.out_of_range,
        "too many bands missing": counts.incomplete,
    }
    groups = {
        "Recognised, with nothing to estimate": counts.targetless_terrains,
        "Flagged": Counter(withheld),
        "Unconstrained": counts.unconstrained,
    }
    return [
        f"Of the {counts.observed:,} {noun} with data, {counts.valid:,} "
        f"({format_percent(counts.valid / counts.observed)}) have values{by_terrain}.",
        *(f"{label}: {format_fractions(counter)}." for label, counter in groups.items() if counter.total()),
    ]


def _list_advice(counts: PixelCounts, noun: str) -> list[str]:
    """Return a sentence and a remedy for each sizeable problem, the largest first."""
    causes = f" of {format_list(counts.out_of_range_causes)}" if counts.out_of_range_causes else ""
    problems = [
        (counts.out_of_distribution, "do not look like the database's surface", _OUT_OF_DISTRIBUTION_ADVICE),
        (counts.out_of_range, f"lie beyond the trained range{causes}", _OUT_OF_RANGE_ADVICE),
        (counts.poor_fit, "are poorly fitted", _POOR_FIT_ADVICE),
        (counts.incomplete, "have no data", _NO_DATA_ADVICE),
        (counts.undetermined, "constrain no parameter", _UNCONSTRAINED_ADVICE),
        (counts.saturated_fraction * counts.observed, "have saturated bands", _SATURATION_ADVICE),
    ]
    advice = [
        f"{format_percent(count / counts.observed)} of the {noun} {problem}. {remedy}"
        for count, problem, remedy in sorted(problems, reverse=True)
        if count > _ADVICE_FRACTION * counts.candidates
    ]
    if counts.open_interval_fraction > _MAJORITY:
        advice.append(
            f"{format_percent(counts.open_interval_fraction)} of the intervals of {counts.first_parameter} are "
            f"open-ended. {_OPEN_INTERVAL_ADVICE}"
        )
    other_terrains = [
        name
        for name, count in counts.targetless_terrains.most_common()
        if name != _BACKGROUND_TERRAIN and count > _CARE_FRACTION * counts.observed
    ]
    if other_terrains and counts.valid < _MIN_VALID_FRACTION * counts.observed:
        advice.insert(0, _OTHER_TERRAIN_ADVICE.format(format_list(other_terrains)))
    return advice
