"""The Ray back end. Ray places a node on each machine, and carries calls and bytes.

driver: coordinator -> Nodes -> a Link for each node ---orders, news---> Host -> Node -> workers
        job threads -> ClusterFiles, Recovery                             '-> Mirror <--> peers
"""
