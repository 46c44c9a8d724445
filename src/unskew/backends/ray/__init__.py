"""The Ray back end. Ray places a node on each machine, and carries calls and bytes.

driver: coordinator -> RayNodes -> HostClients --orders, reports--> Host -> Node -> workers
        job threads -> ClusterFiles                                  '-> Transfers <--> peers

`Membership` starts the hosts, and reserves their cores, GPUs and memory. `Scaler` fits the number
of machines to the load. The driver's own scratch files are served by a host with no workers.
"""
