# Turns the disk of a recorded answer's mirror into the copy "node2".
.volumes[0] |= (
  .copies = [{
    name: "node2", nqn: "nqn.2025-09.example.lab:node2", nsid: 1, namespace: "uuid.2",
    usable_paths: 1, label: {state: "owned", epoch: 1},
    paths: [.paths[0] | .name = "rdma:192.0.2.14:4420" | .traddr = "192.0.2.14"]
  }]
  | .mirror += {copy: "node2", disk: "copy:node2", moving: false}
)
