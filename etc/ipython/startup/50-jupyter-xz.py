# Offers the magics of jupyter-xz with no `%load_ext`. Nothing is imported before their first use.


def _offer_xz_magics() -> None:
    from IPython.core.getipython import get_ipython

    for name in ("xz", "xz_train"):
        get_ipython().magics_manager.register_lazy(name, "jupyter_xz.magics")


_offer_xz_magics()
del _offer_xz_magics
