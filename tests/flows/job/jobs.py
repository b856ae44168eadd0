"""Small jobs, of which a test gives only the keys that matter to it."""

import re
import textwrap

import pytest
import ti_flows

_REQUIRED = {"kernels": "k.py", "step": "f()", "steps": 1}


def job_with(folder, text, *overrides):
    text = textwrap.dedent(text).strip()
    rest = [f"{key}: {value}" for key, value in _REQUIRED.items() if not re.search(rf"(?m)^{key}:", text)]
    return ti_flows.load(folder.write("job.yaml", "\n".join([text, *rest])), overrides)


def refusal(folder, text, *overrides):
    with pytest.raises(ti_flows.JobError) as caught:
        job_with(folder, text, *overrides)
    return str(caught.value)
