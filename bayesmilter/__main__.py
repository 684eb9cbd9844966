from bayesmilter.cli.main import run

run()
