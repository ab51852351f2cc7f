"""`jupyter xz completion`."""

import click

from jupyter_xz.cli.completing import complete

# Each gives the words after `xz` to the command below, the one under the cursor last.
_SCRIPTS = {
    "bash": """\
_jupyter_xz() {
    local words word
    read -ra words <<<"${COMP_LINE:0:COMP_POINT}."  # COMP_WORDS is also split at = and :
    local last=$((${#words[@]} - 1)) first=1
    local begun=${words[last]%.}
    if [[ ${1##*/} == jupyter ]]; then
        if ((last < 2)) || [[ ${words[1]} != xz ]]; then return; fi
        first=2
    fi
    COMPREPLY=()
    while IFS= read -r word; do COMPREPLY+=("${word#"${begun%"$2"}"}"); done \\
        < <(jupyter-xz completion --after -- "${words[@]:first:last-first}" "$begun" 2>/dev/null)
}
complete -o default -F _jupyter_xz jupyter-xz
complete -p jupyter &>/dev/null || complete -o default -F _jupyter_xz jupyter
""",
    "zsh": """\
_jupyter_xz() {
    local first=2
    local -a found
    if [[ ${words[1]:t} == jupyter ]]; then
        if ((CURRENT < 3)) || [[ $words[2] != xz ]]; then _default; return; fi
        first=3
    fi
    found=(${(f)"$(jupyter-xz completion --after -- "${(@)words[first,CURRENT]}" 2>/dev/null)"})
    if (($#found)); then compadd -a found; else _files; fi
}
compdef _jupyter_xz jupyter-xz
[[ -n $_comps[jupyter] ]] || compdef _jupyter_xz jupyter
""",
}


@click.command("completion")
@click.option("--after", is_flag=True, hidden=True)
@click.argument("words", nargs=-1, required=True, metavar="bash|zsh")
@click.pass_context
def command(context: click.Context, after: bool, words: tuple[str, ...]) -> None:
    """Print a shell's Tab completion, for `eval "$(jupyter xz completion bash)"`."""
    if after:
        for word in complete(context.find_root().command, words[:-1], words[-1]):
            click.echo(word)
    elif script := _SCRIPTS.get(" ".join(words).lower()):
        click.echo(script, nl=False)
    else:
        raise click.UsageError("Name the shell: bash or zsh.")
