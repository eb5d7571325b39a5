"""The built-in synthetic dataset: people, families, firms and cities, generated at any size from rules with noise."""

import numpy as np

from targi.data.dataset import Dataset
from targi.data.splits.connected import hold_out_facts
from targi.errors import TargiError, validate_integer
from targi.graph.graph import Graph
from targi.graph.limits import MAX_FACTS

FIRST_NAMES = "Ada Bo Chen Dara Emil Femi Gita Hugo Ines Jun Kofi Lena Mei Noor Omar Pia Raj Sara Tomas Uma".split()  # noqa: SIM905
SYLLABLES = "ba ren do mi sol ka ver tu lin ga or es ni pol ash wy".split()  # noqa: SIM905
FACTS_PER_PERSON = 7.8  # on average
TARGET_FRACTION = 0.2  # of the inference graph's facts, divided equally between validation and test
OBSERVED_FRACTION = 0.9  # of the true facts, in an incomplete graph
CORRUPTED_FRACTION = 0.02  # of the facts of an incomplete graph get a random tail
ZIPF_EXPONENT = 0.8  # of the sizes of firms, cities and countries


def load_synthetic_dataset(people: int, seed: int) -> Dataset:
    """Generate an inductive dataset: a training graph of `people`, and a disjoint inference graph half that size."""
    rng = np.random.default_rng(validate_integer("dataset.seed", seed, 0))
    if validate_integer("dataset.people", people, 20) * FACTS_PER_PERSON > MAX_FACTS:
        raise TargiError(f"dataset.people={people} is past the limit of {MAX_FACTS:,} facts")
    training_graph = generate_synthetic_graph(people, rng)
    inference_graph = generate_synthetic_graph(people // 2, rng, name_offset=people)
    known, targets = hold_out_facts(inference_graph, TARGET_FRACTION, rng)
    return Dataset("synthetic", [training_graph], known, targets[::2], targets[1::2])


def generate_synthetic_graph(
    person_count: int, rng: np.random.Generator, name_offset: int = 0, complete: bool = False
) -> Graph:
    """Generate a graph of 12 relations over people, firms, cities, countries and languages.

    Args:
        person_count: The number of people, which determines the other sizes.
        rng: The random generator. Its seed alone determines the true facts, whatever `complete` is.
        name_offset: The index of the first generated name. Graphs whose offsets are far enough apart share no entity.
        complete: Whether to return exactly the true facts. Otherwise, some are missing and some have a wrong tail.
    """
    firm_count = 2 + person_count // 25
    city_count = 2 + person_count // 40
    country_count = 2 + int(person_count**0.5) // 8  # each country has its own language
    sizes = [person_count, firm_count, city_count, country_count, country_count]
    people, firms, cities, countries, languages = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])

    def draw_zipf(option_count: int, size: int) -> np.ndarray:
        weights = np.arange(1, option_count + 1) ** -ZIPF_EXPONENT
        return rng.choice(option_count, size, p=weights / weights.sum())

    def add_exceptions(values: np.ndarray, option_count: int, keep_probability: float) -> np.ndarray:
        return np.where(rng.random(len(values)) < keep_probability, values, draw_zipf(option_count, len(values)))

    # A family is a run of consecutive people. Its members 0 and 1 are the parents.
    family_sizes = rng.integers(2, 7, person_count)
    family = np.repeat(np.arange(person_count), family_sizes)[:person_count]
    index_in_family = people - np.searchsorted(family, family)
    spouses = people[index_in_family == 1]
    children = people[index_in_family >= 2]
    younger_siblings = people[index_in_family >= 3]
    mothers = children - index_in_family[children]

    # These hold indices within `firms`, `cities` or `countries`.
    city_country = draw_zipf(country_count, city_count)
    firm_city = draw_zipf(city_count, firm_count)
    family_firm = draw_zipf(firm_count, person_count)[family]
    family_city = firm_city[family_firm]
    employer = add_exceptions(family_firm, firm_count, 0.6)
    home_city = add_exceptions(firm_city[employer], city_count, 0.85)
    nationality = add_exceptions(city_country[family_city], country_count, 0.9)
    people_by_employer = np.lexsort((rng.random(person_count), employer))
    has_same_employer = employer[people_by_employer[1:]] == employer[people_by_employer[:-1]]
    birth_city = add_exceptions(family_city, city_count, 0.9)

    pairs_by_relation = {
        "married_to": (np.append(spouses, spouses - 1), np.append(spouses - 1, spouses)),
        "parent_of": (np.append(mothers, mothers + 1), np.tile(children, 2)),
        "sibling_of": (
            np.append(younger_siblings, younger_siblings - 1),
            np.append(younger_siblings - 1, younger_siblings),
        ),
        "works_at": (people, firms[employer]),
        "colleague_of": (people_by_employer[1:][has_same_employer], people_by_employer[:-1][has_same_employer]),
        "born_in": (people, cities[birth_city]),
        "lives_in": (people, cities[home_city]),
        "citizen_of": (people, countries[nationality]),
        "speaks": (np.tile(people, 2), languages[np.append(nationality, city_country[home_city])]),
        "based_in": (firms, cities[firm_city]),
        "city_of": (cities, countries[city_country]),
        "official_language": (countries, languages),
    }
    facts = []
    for relation, (heads, tails) in enumerate(pairs_by_relation.values()):
        # A complete graph makes the same draws, so that it gets the same names below.
        is_corrupted = (rng.random(len(tails)) < CORRUPTED_FRACTION) & (not complete)
        tails = np.where(is_corrupted, rng.permutation(tails), tails)
        is_observed = (rng.random(len(tails)) < OBSERVED_FRACTION) | complete
        facts.append(np.column_stack([heads, np.full(len(heads), relation), tails])[is_observed & (heads != tails)])

    surnames = [_generate_name(name_offset + index) for index in range(family[-1] + 1)]
    # A stride of 3 gives the members of a family different first names.
    name_indices = (rng.integers(len(FIRST_NAMES), size=person_count)[family] + 3 * index_in_family) % len(FIRST_NAMES)
    labels = [f"{FIRST_NAMES[name]} {surnames[index]}" for name, index in zip(name_indices, family, strict=True)]
    for entities, suffix in ((firms, " Ltd"), (cities, "ton"), (countries, "land"), (languages, "ish")):
        labels += [_generate_name(name_offset + index) + suffix for index in range(len(entities))]
    return Graph.from_triples(np.concatenate(facts), labels, list(pairs_by_relation)).drop_unused_labels()


def _generate_name(index: int) -> str:
    """Return a distinct pronounceable word for each `index`, by using `SYLLABLES` as the digits of a number."""
    number = index + len(SYLLABLES)  # at least two syllables
    name = ""
    while number:
        number, digit = divmod(number, len(SYLLABLES))
        name += SYLLABLES[digit]
    return name.capitalize()
