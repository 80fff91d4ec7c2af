# shellcheck shell=bash
# A disk that the kernel attaches over Fibre Channel: Linux's target and initiator, joined by
# nvme_fcloop. The reset between cases removes the controller, the port and the subsystem.

FC_NQN=nqn.2025-09.example.lab:elsewhere.fc
FC_PORT=20
FC_DEVICE=${WORK:-}/fc-disk # leads to the kernel's device while there is one, as a link of udev's would
FC_HOST=(0x10001100aa000001 0x20001100aa000001) # node name and port name
FC_TARGET=(0x10001100aa000002 0x20001100aa000002)

# Once per boot. The adapters stay, like real ones.
fc_adapters_add() {
  [[ ! -d /sys/class/fcloop ]] || return 0
  modprobe nvme-fcloop
  set_attributes /sys/class/fcloop/ctl add_local_port="wwnn=${FC_HOST[0]},wwpn=${FC_HOST[1]}" \
    add_target_port="wwnn=${FC_TARGET[0]},wwpn=${FC_TARGET[1]}" \
    add_remote_port="wwnn=${FC_TARGET[0]},wwpn=${FC_TARGET[1]},lpwwnn=${FC_HOST[0]},lpwwpn=${FC_HOST[1]},roles=0x60"
}

# fc_start DEVICE: exports it as namespace 1 of $FC_NQN and attaches that. Sets REPLY to $FC_DEVICE.
fc_start() {
  fc_adapters_add
  subsystem_add "$1" "$FC_NQN"
  mkdir "$NVMET/ports/$FC_PORT"
  set_attributes "$NVMET/ports/$FC_PORT" addr_trtype=fc addr_adrfam=fc \
    addr_traddr="nn-${FC_TARGET[0]}:pn-${FC_TARGET[1]}"
  port_link "$FC_PORT" "$FC_NQN"
  fc_restore
}

fc_cut() {
  local controller
  rm "$FC_DEVICE"
  for controller in /sys/class/nvme/*; do
    [[ $(<"$controller/transport") != fc ]] || echo 1 >"$controller/delete_controller"
  done
  await 10 fc_is_absent
}

# It gets another kernel name if the old device is still open. Sets REPLY to $FC_DEVICE.
fc_restore() {
  local target=nn-${FC_TARGET[0]}:pn-${FC_TARGET[1]} host=nn-${FC_HOST[0]}:pn-${FC_HOST[1]}
  echo "transport=fc,traddr=$target,host_traddr=$host,nqn=$FC_NQN" >/dev/nvme-fabrics
  await 20 kernel_device_of "$FC_NQN"
  ln -s "$REPLY" "$FC_DEVICE"
  REPLY=$FC_DEVICE
}

fc_is_absent() { ! kernel_device_of "$FC_NQN"; }
