package kubeadm

import (
	"cmp"
	"net"
	"net/netip"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/muster-k8s/muster/api"
)

const (
	containerName = "kube-apiserver"
	// filesHashAnnotation holds a hash of muster's files. The kubelet restarts a static pod whenever its manifest
	// changes, so the annotation restarts the API server when only the files have changed.
	filesHashAnnotation = "muster/files-hash"
)

// podFields has the fields of a Pod that are read or edited. Decoding it proves that they have the right YAML kinds.
type podFields struct {
	Kind     string `yaml:"kind"`
	Metadata struct {
		Annotations map[string]string `yaml:"annotations"`
	} `yaml:"metadata"`
	Spec struct {
		Containers []struct {
			Name         string        `yaml:"name"`
			Command      []string      `yaml:"command"`
			Args         []string      `yaml:"args"`
			VolumeMounts []volumeMount `yaml:"volumeMounts"`
		} `yaml:"containers"`
		Volumes []podVolume `yaml:"volumes"`
	} `yaml:"spec"`
}

type volumeMount struct {
	MountPath string `yaml:"mountPath"`
	Name      string `yaml:"name"`
	ReadOnly  bool   `yaml:"readOnly"`
}

type podVolume struct {
	HostPath hostPath `yaml:"hostPath"`
	Name     string   `yaml:"name"`
}

type hostPath struct {
	Path string `yaml:"path"`
	Type string `yaml:"type"`
}

// staticPod is the API server's manifest.
type staticPod struct {
	*tree
	container *yaml.Node
	// flags and volumes are as they were before any edit.
	flags   []flag
	volumes []volume
}

func parseStaticPod(path, content string) (*staticPod, error) {
	var fields podFields
	t, err := parseTree(path, content, &fields)
	if err != nil {
		return nil, err
	}

	containers := lookup(lookup(t.root(), "spec"), "containers").Content
	i := slices.IndexFunc(containers, func(c *yaml.Node) bool { return lookup(c, "name").Value == containerName })
	if fields.Kind != "Pod" || i < 0 {
		return nil, api.Errorf(api.CodeInvalid, "%s is not a Pod with a container named %s", path, containerName)
	}

	pod := &staticPod{tree: t, container: containers[i]}
	for _, list := range pod.argumentLists() {
		for _, f := range flagsIn(list) {
			pod.flags = append(pod.flags, f.flag)
		}
	}

	var mounts []volumeMount
	if err := lookup(pod.container, "volumeMounts").Decode(&mounts); err != nil {
		return nil, err
	}
	pod.volumes = joinVolumes(fields.Spec.Volumes, mounts)
	return pod, nil
}

// joinVolumes returns an item for each mount, and an item without a MountPath for each volume that is not mounted.
func joinVolumes(podVolumes []podVolume, mounts []volumeMount) []volume {
	var volumes []volume
	for _, v := range podVolumes {
		count := len(volumes)
		for _, mount := range mounts {
			if mount.Name == v.Name {
				volumes = append(volumes, volume{Name: v.Name, HostPath: v.HostPath.Path, MountPath: mount.MountPath})
			}
		}
		if len(volumes) == count {
			volumes = append(volumes, volume{Name: v.Name, HostPath: v.HostPath.Path})
		}
	}
	return volumes
}

// argumentLists returns the container's command and args. kubeadm puts all flags in the command.
func (p *staticPod) argumentLists() []*yaml.Node {
	return []*yaml.Node{lookup(p.container, "command"), lookup(p.container, "args")}
}

// listedFlag is a flag in a list of arguments. It takes up the items from start to just before end.
type listedFlag struct {
	flag
	start, end int
}

// flagsIn returns the flags in a list of arguments. A value may follow "=", or be the next argument.
func flagsIn(list *yaml.Node) []listedFlag {
	var flags []listedFlag
	for i, item := range list.Content {
		f, hasValue := parseFlag(item.Value)
		if f.Name == "" {
			continue
		}

		end := i + 1
		if !hasValue && end < len(list.Content) && !strings.HasPrefix(list.Content[end].Value, "-") {
			f.Value = list.Content[end].Value
			end++
		}
		flags = append(flags, listedFlag{flag: f, start: i, end: end})
	}
	return flags
}

// localAddress returns a HOST:PORT that reaches this machine's API server and no other. The advertised address would
// not do, because it may belong to a load balancer.
func (p *staticPod) localAddress() string {
	host := "127.0.0.1"
	bound, err := netip.ParseAddr(lastValue(p.flags, "bind-address"))
	if err == nil && !bound.IsUnspecified() {
		host = bound.String()
	}
	return net.JoinHostPort(host, cmp.Or(lastValue(p.flags, "secure-port"), "6443"))
}

// configure adds muster's flags and volumes, and removes --authorization-mode.
func (p *staticPod) configure(s settings) error {
	flags, err := s.missingFlags(p.source, p.flags)
	if err != nil {
		return err
	}
	if lastValue(p.flags, authorizationModeFlag) == "" && lastValue(p.flags, authorizationConfigFlag) == "" {
		return needsManualSetup("%s does not have kubeadm's --%s=Node,RBAC", p.source, authorizationModeFlag)
	}
	volumes, err := s.missingVolumes(p.source, p.volumes)
	if err != nil {
		return err
	}

	for _, f := range flags {
		p.setFlag(f)
	}
	p.removeFlag(authorizationModeFlag)

	for _, v := range volumes {
		if err := p.putVolume(v); err != nil {
			return err
		}
	}
	return nil
}

// setFlag adds or replaces a flag. It keeps a sorted list sorted, as kubeadm writes it.
func (p *staticPod) setFlag(f flag) {
	p.removeFlag(f.Name)

	list := lookup(p.container, "args")
	if len(list.Content) == 0 {
		list = lookup(p.container, "command")
	}

	position := len(list.Content)
	for _, other := range flagsIn(list) {
		if other.Name > f.Name {
			position = other.start
			break
		}
	}
	list.Content = slices.Insert(list.Content, position, scalar("--"+f.Name+"="+f.Value))
}

func (p *staticPod) removeFlag(name string) {
	for _, list := range p.argumentLists() {
		for _, f := range slices.Backward(flagsIn(list)) {
			if f.Name == name {
				list.Content = slices.Delete(list.Content, f.start, f.end)
			}
		}
	}
}

func (p *staticPod) putVolume(v volume) error {
	mounts := ensure(p.container, "volumeMounts", yaml.SequenceNode)
	err := putNamed(mounts, v.Name, volumeMount{Name: v.Name, MountPath: v.MountPath, ReadOnly: v.ReadOnly})
	if err != nil {
		return err
	}

	volumes := ensure(lookup(p.root(), "spec"), "volumes", yaml.SequenceNode)
	return putNamed(volumes, v.Name, podVolume{Name: v.Name, HostPath: hostPath{Path: v.HostPath, Type: v.PathType}})
}

func (p *staticPod) setFilesHash(hash string) {
	metadata := ensure(p.root(), "metadata", yaml.MappingNode)
	setString(ensure(metadata, "annotations", yaml.MappingNode), filesHashAnnotation, hash)
}
