"""Which runs and tags are shown until the user chooses, as the folder grows."""

from collections import Counter

from .catalogue import FIRST_RUNS, FIRST_TAGS, Catalogue, Names


def later_runs(shown: Names, before: Catalogue, now: Catalogue) -> Names:
    """A live run takes the place of the one that has been silent longest.

    It must have just begun, or have written twice during that silence. Otherwise many live runs would take turns.
    """
    runs = list(shown)
    for run in sorted((run for run in now.counts if run not in shown), key=now.written):
        if len(runs) >= FIRST_RUNS:
            oldest = min(runs, key=now.written)
            has_begun = now.began[run] != before.began.get(run)
            if not (has_begun or now.written(oldest) < before.written(run) < now.written(run)):
                continue
            runs.remove(oldest)
        runs.append(run)
    return tuple(runs)


def later_tags(shown: Names, runs: Names, now: Catalogue) -> Names:
    """The cards on screen stay where they are. New tags only take the places that are free."""
    kinds = {tag: kind for kind, tag in now.keys(runs)}
    taken = Counter(kinds[tag] for tag in shown if tag in kinds)
    tags = list(shown)
    for tag in now.first_tags(runs):
        if tag not in shown and (not shown or taken[kinds[tag]] < FIRST_TAGS.get(kinds[tag], 0)):
            taken[kinds[tag]] += 1
            tags.append(tag)
    return tuple(tags)
