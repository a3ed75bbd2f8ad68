package lab

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// get reads a path of the API server as an administrator. The lab polls with get, because each run of kubectl costs
// about 0.1 s of CPU time, which slows down the program that the lab is waiting for.
func (c *Cluster) get(path string) (string, error) {
	config, err := clientcmd.BuildConfigFromFlags("", c.Kubeconfig)
	if err != nil {
		return "", err
	}
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		return "", err
	}
	client := http.Client{
		Transport: &http.Transport{TLSClientConfig: tlsConfig, DisableKeepAlives: true},
		Timeout:   Timeout,
	}

	response, err := client.Get(c.URL + path)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return "", err
	}
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("GET %s: status %d: %s", path, response.StatusCode, body)
	}
	return string(body), nil
}

// checkPaths returns an error unless a request for each of the paths succeeds.
func (c *Cluster) checkPaths(paths ...string) error {
	for _, path := range paths {
		if _, err := c.get(path); err != nil {
			return err
		}
	}
	return nil
}

// awaitResponse waits until the response for a path contains want.
func (c *Cluster) awaitResponse(t T, path, want string) {
	t.Helper()
	Await(t, want+" at "+path, func() error {
		body, err := c.get(path)
		if err == nil && !strings.Contains(body, want) {
			return fmt.Errorf("the response is %.1000s", body)
		}
		return err
	})
}

// objectStatus is the part of a Node's or a pod's status that the lab waits for.
type objectStatus struct {
	Phase      string
	Conditions []condition
}

type condition struct{ Type, Status string }

func (s objectStatus) ready() bool   { return slices.Contains(s.Conditions, condition{"Ready", "True"}) }
func (s objectStatus) running() bool { return s.Phase == "Running" }

// awaitStatus waits until the object at a path has the wanted status.
func (c *Cluster) awaitStatus(t T, what, path string, wanted func(objectStatus) bool) {
	t.Helper()
	Await(t, what, func() error {
		body, err := c.get(path)
		if err != nil {
			return err
		}
		var object struct{ Status objectStatus }
		if err := json.Unmarshal([]byte(body), &object); err != nil {
			return err
		}
		if !wanted(object.Status) {
			return fmt.Errorf("its status is %+v", object.Status)
		}
		return nil
	})
}
