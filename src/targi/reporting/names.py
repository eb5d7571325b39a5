"""The display names of the methods in a report.

A variant name, such as `targi arns margin optimizer.lr=0.01`, lists a run's model, sampler, loss and ablation, and
then its overrides. A display name is a variant name, shortened or renamed.
"""

from collections.abc import Collection, Iterable, Sequence

from targi.errors import TargiError

SUPERSEDED_DIRECTORY = "superseded"  # a sweep's subdirectory for runs of outdated code, which reports skip


def build_display_names(
    variants: Iterable[str], untrained_variants: Collection[str], renames: Sequence[str] = ()
) -> dict[str, str]:
    """Return a unique display name for each variant, sorted by variant name.

    Args:
        variants: The variant names.
        untrained_variants: These keep their full names. The others omit the words that are common to all of them.
        renames: The values of `--rename`. Each is `OLD=NEW`, where `OLD` is a variant name or a shortened one.
    """
    short_names = _shorten_names(sorted(set(variants)), untrained_variants)
    display_names = short_names | dict(_parse_rename(rename, short_names) for rename in renames)
    if not _are_values_unique(display_names):
        raise TargiError("--rename would give two rows the same name")
    return display_names


def _shorten_names(variants: list[str], untrained_variants: Collection[str]) -> dict[str, str]:
    full_names = {variant: variant for variant in variants}
    trained_variants = [variant for variant in variants if variant not in untrained_variants]
    if len(trained_variants) < 2:
        return full_names
    common_words = set.intersection(*(set(variant.split()) for variant in trained_variants))
    short_names = dict(full_names)
    for variant in trained_variants:
        words = variant.split()
        short_names[variant] = " ".join(word for word in words if word not in common_words) or words[0]
    return short_names if _are_values_unique(short_names) else full_names


def _parse_rename(rename: str, short_names: dict[str, str]) -> tuple[str, str]:
    """Return the variant that `OLD=NEW` refers to, and `NEW`. Names can contain `=`, so the longest match applies."""
    matches = [
        (old_name, variant)
        for variant, short_name in short_names.items()
        for old_name in (variant, short_name)
        if rename.startswith(f"{old_name}=")
    ]
    if not matches:
        raise TargiError(f"--rename must be OLD=NEW, not {rename!r}; the rows are: {'; '.join(short_names.values())}")
    old_name, variant = max(matches, key=lambda match: len(match[0]))
    return variant, rename.removeprefix(f"{old_name}=")


def _are_values_unique(names: dict[str, str]) -> bool:
    return len(set(names.values())) == len(names)
