"""The files in templates/. A backend may have its own in place of any."""

from glowpy.support.c_text import fill_blanks, has_template, template_text


def read_template(name: str, backend_package: str | None = None) -> str:
    if backend_package and has_template(backend_package, name):
        return template_text(backend_package, name)
    return template_text("glowpy.bundle", name)


def fill(template: str, backend_package: str | None = None, **blanks: object) -> str:
    return fill_blanks(read_template(template, backend_package), **blanks)
