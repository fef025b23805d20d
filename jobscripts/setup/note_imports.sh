# Python code that lists each package that the rest of the program tries to import, even one that is not there.
# Your requirements can change such an import only if they add one of these.
noting_imports="
import atexit, sys
class Noting:
    names = {'sitecustomize', 'usercustomize'}
    def find_spec(self, name, path=None, target=None):
        self.names.add(name)
    def write(self):
        with open(sys.prefix + '/imports', 'w') as file:
            print(*sorted({name.split('.')[0] for name in self.names.union(sys.modules)}), sep='\n', file=file)
sys.meta_path.insert(0, Noting())
atexit.register(sys.meta_path[0].write)
"
