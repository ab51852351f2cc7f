# Offers the magics of jupyter-xz with no `%load_ext`. Nothing is imported before their first use.


def _offer_xz_magics() -> None:
    from IPython.core.completer import CompletionContext, SimpleMatcherResult, context_matcher
    from IPython.core.getipython import get_ipython

    @context_matcher(priority=100)
    def complete_xz(context: CompletionContext) -> SimpleMatcherResult:
        if "%xz" not in context.text_until_cursor:
            return {"completions": []}
        from jupyter_xz.magics.completion import matcher

        return matcher(context)

    for name in ("xz", "xz_train"):
        get_ipython().magics_manager.register_lazy(name, "jupyter_xz.magics")
    get_ipython().Completer.custom_matchers.append(complete_xz)


_offer_xz_magics()
del _offer_xz_magics
