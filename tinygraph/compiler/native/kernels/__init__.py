"""The loops of machine code, written in LLVM's text form."""
