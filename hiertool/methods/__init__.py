"""The methods. Nothing outside this package asks which one it has."""

from hiertool.errors import InputError
from hiertool.methods.bcnn import BCNN
from hiertool.methods.flat import FLAT
from hiertool.methods.treecnn import TREECNN
from hiertool.runs import Run
from hiertool.training.method import Method

METHODS = (FLAT, BCNN, TREECNN)


def method_of(run: Run) -> Method:
    for method in METHODS:
        if method.name == run.manifest.method:
            return method
    raise InputError(f"{run.path} has the method '{run.manifest.method}', which this hiertool lacks. Upgrade it.")
