def partition(program, column_major, always):
    return program, program.steps
