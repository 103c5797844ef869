from chaos.rig import LONG

collect_ignore = [] if LONG else ["test_cluster.py"]
