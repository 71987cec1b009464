"""Prints the fields, of the objects on standard input, that KServe's types lack or type otherwise.

Its Python SDK's models are generated from the same Go types as its CustomResourceDefinitions.
"""

import json
import re
import sys

import kserve.models
import kubernetes.client

# An "object" is Kubernetes' IntOrString.
SCALARS = {"str": [str], "int": [int], "bool": [bool], "object": [int, str]}


def check(value, kind, path):
    if found := re.fullmatch(r"[Ll]ist\[(.*)\]", kind):
        for item in value:
            check(item, found[1], path)
    elif found := re.fullmatch(r"[Dd]ict[(\[]str, (.*)[)\]]", kind):
        for key, item in value.items():
            check(item, found[1], f"{path}.{key}")
    elif kind in SCALARS:
        if type(value) not in SCALARS[kind]:
            print(path)
    else:
        model = getattr(kserve.models, kind, None) or getattr(kubernetes.client, kind)
        kinds = {field: model.openapi_types[name] for name, field in model.attribute_map.items()}
        for field, item in value.items():
            if field in kinds:
                check(item, kinds[field], f"{path}.{field}")
            else:
                print(f"{path}.{field}")


for each in json.load(sys.stdin):
    check(each, each["apiVersion"].split("/")[1].capitalize() + each["kind"], each["kind"])
