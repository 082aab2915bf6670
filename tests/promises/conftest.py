from support.released import released

__all__ = ["released"]
