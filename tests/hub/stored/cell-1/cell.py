from jupyter_xz.launch.cell import run

run(globals())
