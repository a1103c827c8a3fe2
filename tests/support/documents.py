"""Changes to one place at a time in a JSON document."""

import copy
import json


def places(value):
    for key, child in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield (key,)
        yield from ((key, *below) for below in places(child))


def with_value(document, place, value):
    holder = changed = copy.deepcopy(document)
    for step in place[:-1]:
        holder = holder[step]
    holder[place[-1]] = value(holder[place[-1]])
    return json.dumps(changed)
