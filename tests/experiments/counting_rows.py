"""python -m sgai.train, where each rank notes how many rows it read in each step of a job."""

import atexit
import json
import os
from collections import Counter
from pathlib import Path

from sgai.cli.train import main
from sgai.core.source import RowSource
from sgai.experiments.job import Job

counts, take = Counter(), RowSource.take


def counting_take(source, indices):
    counts["all"] += len(indices)
    return take(source, indices)


def counted(step):
    def run(*arguments):
        before, result = counts["all"], step(*arguments)
        counts[step.__name__] += counts["all"] - before
        return result

    return run


if __name__ == "__main__":
    RowSource.take = counting_take
    Job.fit, Job.train, Job.test = map(counted, (Job.fit, Job.train, Job.test))
    name = f"rows-{os.environ.get('RANK', 'alone')}.json"
    atexit.register(lambda: Path(name).write_text(json.dumps(counts)))
    main()
