"""The extension module, built from python/*.c. Options are as tenter._options.as_text makes."""

# support.c

version: str

def check_options(options: dict[str, str], /) -> None: ...
def list_options() -> list[tuple[str, str, str, str]]: ...
