package kubeadm

import (
	"maps"
	"slices"

	"go.yaml.in/yaml/v3"
)

// The versions of kubeadm's configuration. In v1beta3, extraArgs is a map. In v1beta4, it is a list.
const (
	v1beta3 = "kubeadm.k8s.io/v1beta3"
	v1beta4 = "kubeadm.k8s.io/v1beta4"
)

// clusterFields has the fields of a ClusterConfiguration that are read or edited.
type clusterFields struct {
	APIVersion string `yaml:"apiVersion"`
	APIServer  struct {
		ExtraArgs    yaml.Node `yaml:"extraArgs"`
		ExtraVolumes []volume  `yaml:"extraVolumes"`
	} `yaml:"apiServer"`
}

// configureCluster returns kubeadm's ClusterConfiguration with muster's flags and volumes. If it has them already, the
// result is the same text.
func configureCluster(content string, s settings) (string, error) {
	var fields clusterFields
	t, err := parseTree(ConfigMapName, content, &fields)
	if err != nil {
		return "", err
	}
	existing, err := fields.flags()
	if err != nil {
		return "", err
	}

	flags, err := s.missingFlags(ConfigMapName, existing)
	if err != nil {
		return "", err
	}
	volumes, err := s.missingVolumes(ConfigMapName, fields.APIServer.ExtraVolumes)
	if err != nil {
		return "", err
	}

	apiServer := ensure(t.root(), "apiServer", yaml.MappingNode)
	if fields.APIVersion == v1beta3 {
		setArgsInMap(ensure(apiServer, "extraArgs", yaml.MappingNode), flags)
	} else if err := setArgsInList(ensure(apiServer, "extraArgs", yaml.SequenceNode), flags); err != nil {
		return "", err
	}
	for _, v := range volumes {
		if err := putNamed(ensure(apiServer, "extraVolumes", yaml.SequenceNode), v.Name, v); err != nil {
			return "", err
		}
	}

	edited, changed, err := t.result()
	if !changed {
		return content, err
	}
	return edited, err
}

// flags returns the API server's extraArgs.
func (c *clusterFields) flags() ([]flag, error) {
	var flags []flag
	var err error

	switch c.APIVersion {
	case v1beta4:
		err = c.APIServer.ExtraArgs.Decode(&flags)
	case v1beta3:
		var values map[string]string
		err = c.APIServer.ExtraArgs.Decode(&values)
		for _, name := range slices.Sorted(maps.Keys(values)) {
			flags = append(flags, flag{Name: name, Value: values[name]})
		}
	default:
		return nil, needsManualSetup("%s has apiVersion %q, and muster can edit only %s and %s",
			ConfigMapName, c.APIVersion, v1beta3, v1beta4)
	}

	if err != nil {
		return nil, needsManualSetup("apiServer.extraArgs in %s is not valid for %s", ConfigMapName, c.APIVersion)
	}
	return flags, nil
}

func setArgsInMap(extraArgs *yaml.Node, flags []flag) {
	removeKey(extraArgs, authorizationModeFlag)
	for _, f := range flags {
		setString(extraArgs, f.Name, f.Value)
	}
}

func setArgsInList(extraArgs *yaml.Node, flags []flag) error {
	removeNamed(extraArgs, authorizationModeFlag)
	for _, f := range flags {
		if err := putNamed(extraArgs, f.Name, f); err != nil {
			return err
		}
	}
	return nil
}
