# A Soft-RoCE device, an NFS server with root_squash, and two clients of it at /nodes/0 and /nodes/1.
ip link add pods type bridge
ip address add 10.244.0.1/24 dev pods
ip link set pods address 02:00:00:00:00:01 up

# plug NAME NUMBER [fabric]: a network namespace on the bridge, and on the fabric, as Multus would attach it.
# This driver routes only in the first namespace, so the interface's index and address must be valid there too.
cat > /bin/plug <<'END'
#!/bin/sh -e
printf '%s\n' "netns add $1" "link add pod$2 up master pods type veth peer name eth0 netns $1" | ip -batch -
printf '%s\n' "link set lo up" "address add 10.244.0.$2/24 dev eth0" "link set eth0 up" | ip -netns "$1" -batch -
[ "$3" ] || exit 0
ip link add link fabric name fabric netns "$1" index $((1000 * $2)) type ipvlan mode l2
ip link add twin$2 index $((1000 * $2)) up type dummy
printf '%s\n' "address add 10.245.0.$2/24 dev fabric" "link set fabric up" | ip -netns "$1" -batch -
END
chmod +x /bin/plug

ip link add fabric type dummy
ip address add 10.245.0.1/24 dev fabric
ip link set fabric up
ip route add local 10.245.0.0/24 dev fabric
rdma link add rxe0 type rxe netdev fabric
chmod 666 /dev/infiniband/*

mkdir -p /export /var/lib/nfs/v4recovery /var/run
touch /var/lib/nfs/etab /var/lib/nfs/rmtab
mount -t ext4 /dev/vda /export
chown 0:1000 /export
chmod 2775 /export
mount -t nfsd nfsd /proc/fs/nfsd
exportfs -i -o rw,sync,root_squash,no_subtree_check,fsid=0 10.244.0.0/24:/export
rpc.mountd --no-nfs-version 3
rpc.nfsd --no-nfs-version 3 --grace-time 10

# With its own address and name, each is another client to the server, and has its own caches, locks and delegations.
# Attributes are cached for far longer than the usual minute, so that slow emulation does not hide a stale one.
for node in 0 1; do
  plug node$node $((node + 2))
  mkdir -p /nodes/$node
  nsenter --net=/run/netns/node$node unshare --uts sh -ec \
    "hostname node$node; mount.nfs 10.244.0.1:/ /nodes/$node -o vers=4.2,nosharecache,actimeo=900"
done
