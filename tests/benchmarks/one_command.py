"""The least that a Typer program can cost."""

import typer

app = typer.Typer()


@app.command()
def hello(name: str) -> None:
    print(name)


app()
