"""The JSON API, a file for each subject.

`make reference` writes its reference from the handlers' docstrings, and from those of the helpers that they call. A
line such as "- limit: How many." describes a parameter of a GET, or a field in the body of a POST.
"""
