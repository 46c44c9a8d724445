"""The Ray back end. Ray places a node on each machine, and carries calls and bytes.

driver: coordinator -> RayNodes -> HostClients --orders, reports--> Host -> Node -> workers
        job threads -> ClusterFiles                                  '-> Transfers <--> peers
"""
