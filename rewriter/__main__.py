import sys

from .cli import command

if __name__ == "__main__":
    command(owns_process=vars(sys.modules["__main__"]) is globals())  # not so under runpy
