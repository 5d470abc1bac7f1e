from cytoscale.reporting.sections import Finding, Section
from tests.brightness.summary import describe


def section(study, result, settings):
    methods = f"Each cell's mean marker value was raised to the power {settings['power']:g}."
    return Section("Brightness", [Finding(describe(result))], [], [], methods)
