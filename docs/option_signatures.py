"""A Griffe extension that documents the keywords which `expose_options` adds at run time."""

import inspect

import griffe


class OptionSignatures(griffe.Extension):
    """Replace the static signature and docstring of each function that has that decorator."""

    def on_function(self, *, func, **_):
        """Read them from the imported function."""
        if not any("expose_options" in str(decorator.value) for decorator in func.decorators):
            return
        function, parameters = griffe.dynamic_import(func.path), []
        for parameter in inspect.signature(function).parameters.values():
            is_option = hasattr(parameter.annotation, "__metadata__")
            annotation = parameter.annotation.__origin__ if is_option else None
            parameters.append(
                griffe.Parameter(
                    parameter.name,
                    annotation=annotation and inspect.formatannotation(annotation),
                    kind=griffe.ParameterKind[parameter.kind.name.lower()],
                    default=None
                    if parameter.default is parameter.empty
                    else repr(parameter.default),
                )
            )
        func.parameters = griffe.Parameters(*parameters)
        func.docstring.value = inspect.getdoc(function)
