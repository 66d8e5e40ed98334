from acoustic_jax.cli.main import program

program()
